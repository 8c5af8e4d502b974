//! Size tiers, which decide what to merge, for data files and for the key map's runs alike.

/// Returns how many of these ascending sizes to merge, so that each one left is more than `ratio` times all smaller ones
/// together and more than `floor`. The number left then grows with the logarithm of the total, and so does the number of
/// times that a row is rewritten.
pub(crate) fn smallest_tier(sizes: &[u64], floor: u64, ratio: u64) -> usize {
    let (mut count, mut smaller) = (0, 0);
    for (index, size) in sizes.iter().enumerate() {
        if *size <= floor.max(ratio * smaller) {
            count = index + 1;
        }
        smaller += size;
    }
    count
}
