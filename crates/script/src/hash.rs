//! pgbench's hash and permutation functions, bit for bit.

use common::rng::Random;

pub(super) fn murmur2(value: u64, seed: u64) -> u64 {
    const MULTIPLIER: u64 = 0xC6A4_A793_5BD1_E995;
    let shift = |bits: u64| bits ^ (bits >> 47);
    let key = shift(value.wrapping_mul(MULTIPLIER)).wrapping_mul(MULTIPLIER);
    shift(shift((seed ^ MULTIPLIER.wrapping_mul(8) ^ key).wrapping_mul(MULTIPLIER)).wrapping_mul(MULTIPLIER))
}

pub(super) fn fnv1a(value: u64, seed: u64) -> u64 {
    let step = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01B3);
    value.to_le_bytes().into_iter().fold(0xCBF2_9CE4_8422_2325 ^ seed, step)
}

/// `size` must be greater than 0.
pub(super) fn permute(value: u64, size: u64, seed: u64) -> u64 {
    if size < 2 {
        return 0;
    }
    let (mut random, bits) = (Random::new(seed), size.ilog2());
    let mask = (1 << bits) - 1;
    let mix = |random: &mut Random, value: u64| {
        let (factor, xor_mask) = (random.next_u64() & mask | 1, random.next_u64() & mask);
        if value > mask {
            return value;
        }
        let mixed = (value.wrapping_mul(factor) ^ xor_mask) & mask;
        (mixed << 1) & mask | mixed >> (bits - 1)
    };
    (0..6).fold(value % size, |value, _| {
        let mirrored = size - 1 - mix(&mut random, value);
        (size - 1 - mix(&mut random, mirrored) + random.next_up_to(size - 1)) % size
    })
}
