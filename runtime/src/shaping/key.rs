//! The secret of the `hash` mask.

use hmac::{Hmac, KeyInit, Mac};
use openssl::symm::{Cipher, decrypt_aead, encrypt_aead};
use sha2::{Digest, Sha256};
use txtrail_schemas::{Kind, Value};

use super::comparable::unpadded;
use crate::config::short_hash;
use crate::{Error, Result};

pub(super) const HASH_CHARACTERS: usize = 64;
const LEAST_BYTES: usize = 16;
const NONCE_BYTES: usize = 12;
const TAG_BYTES: usize = 16;

#[derive(Clone)]
pub struct MaskKey {
    keyed: Hmac<Sha256>,
    /// It is no HMAC under the secret, since a row with the right value would publish that as its hash.
    sealing: [u8; 32],
}

impl MaskKey {
    pub fn new(secret: &str) -> Result<Self> {
        let keyed = Hmac::new_from_slice(secret.as_bytes()).ok().filter(|_| secret.len() >= LEAST_BYTES);
        let sealing = Sha256::new_with_prefix("txtrail sealing 1\0").chain_update(secret).finalize().into();
        keyed.map(|keyed| Self { keyed, sealing }).ok_or_else(|| {
            Error::config(format!("mask_key takes {LEAST_BYTES} bytes or more"))
                .help("make one with `openssl rand -hex 32`")
        })
    }

    /// Returns the hash of a value's text, as hex digits.
    pub fn hash(&self, value: Value, kind: Kind) -> [u8; HASH_CHARACTERS] {
        let mut mac = self.keyed.clone();
        match value {
            Value::Text(text) => mac.update(if kind == Kind::Char { unpadded(text) } else { text }),
            _ => value.text_pieces(kind, 1 << 16).for_each(|piece| mac.update(piece.as_bytes())),
        }
        let mut digits = [0; HASH_CHARACTERS];
        _ = hex::encode_to_slice(mac.finalize().into_bytes(), &mut digits);
        digits
    }

    /// Tells one key from another, and does not give it away.
    pub fn fingerprint(&self) -> String {
        short_hash(&hex::encode(self.hash(Value::text(""), Kind::Text)))
    }

    /// Encrypts with AES-256-GCM, and returns hex digits. Gives None if OpenSSL fails.
    pub fn seal(&self, plain: &[u8]) -> Option<String> {
        let (mut nonce, mut tag) = ([0; NONCE_BYTES], [0; TAG_BYTES]);
        openssl::rand::rand_bytes(&mut nonce).ok()?;
        let body = encrypt_aead(Cipher::aes_256_gcm(), &self.sealing, Some(&nonce), &[], plain, &mut tag).ok()?;
        Some(hex::encode([&nonce[..], &tag, &body].concat()))
    }

    /// Undoes `seal`. Gives None for what this key has not sealed.
    pub fn unseal(&self, sealed: &str) -> Option<Vec<u8>> {
        let bytes = hex::decode(sealed).ok()?;
        let (nonce, rest) = bytes.split_at_checked(NONCE_BYTES)?;
        let (tag, body) = rest.split_at_checked(TAG_BYTES)?;
        decrypt_aead(Cipher::aes_256_gcm(), &self.sealing, Some(nonce), &[], body, tag).ok()
    }
}
