//! Proofs of a password.

use rustls::crypto::aws_lc_rs::cipher_suite::TLS13_AES_128_GCM_SHA256;

pub fn native(password: &[u8], nonce: &[u8]) -> Vec<u8> {
    let hash = sha1(password);
    masked(&hash, &sha1(&[nonce, &sha1(&hash)].concat()))
}

pub fn caching_sha2(password: &[u8], nonce: &[u8]) -> Vec<u8> {
    let hash = sha256(password);
    masked(&hash, &sha256(&[&sha256(&hash), nonce].concat()))
}

fn masked(hash: &[u8], mask: &[u8]) -> Vec<u8> {
    hash.iter().zip(mask).map(|(hash, mask)| hash ^ mask).collect()
}

fn sha256(bytes: &[u8]) -> Vec<u8> {
    TLS13_AES_128_GCM_SHA256.tls13().map_or(Vec::new(), |suite| suite.common.hash_provider.hash(bytes).as_ref().into())
}

/// As in RFC 3174; rustls does not offer it.
fn sha1(bytes: &[u8]) -> Vec<u8> {
    let zeros = vec![0; 63 - (bytes.len() + 8) % 64];
    let padded = [bytes, &[0x80], &zeros, &(8 * bytes.len() as u64).to_be_bytes()].concat();
    let mut state = [0x6745_2301_u32, 0xefcd_ab89, 0x98ba_dcfe, 0x1032_5476, 0xc3d2_e1f0];
    for block in padded.chunks(64) {
        let mut words: Vec<_> = block.as_chunks().0.iter().copied().map(u32::from_be_bytes).collect();
        for at in 16..80 {
            words.push((words[at - 3] ^ words[at - 8] ^ words[at - 14] ^ words[at - 16]).rotate_left(1));
        }
        let mixed = words.into_iter().enumerate().fold(state, |[a, b, c, d, e], (round, word)| {
            let (mix, constant) = match round / 20 {
                0 => (b & c | !b & d, 0x5a82_7999),
                1 => (b ^ c ^ d, 0x6ed9_eba1),
                2 => (b & c | b & d | c & d, 0x8f1b_bcdc),
                _ => (b ^ c ^ d, 0xca62_c1d6),
            };
            [[mix, e, constant, word].into_iter().fold(a.rotate_left(5), u32::wrapping_add), a, b.rotate_left(30), c, d]
        });
        state = std::array::from_fn(|at| state[at].wrapping_add(mixed[at]));
    }
    state.into_iter().flat_map(u32::to_be_bytes).collect()
}

#[test]
fn sha1_gives_the_published_digests() {
    assert_eq!(hex::encode(sha1(b"abc")), "a9993e364706816aba3e25717850c26c9cd0d89d");
    let two_blocks = b"abcdbcdecdefdefgefghfghighijhijkijkljklmklmnlmnomnopnopq";
    assert_eq!(hex::encode(sha1(two_blocks)), "84983e441c3bd26ebaae4aa1f95129e5e54670f1");
}
