//! No input may make a decoder or a rebuild model panic.

use common::rng::Random;
use page::{PAGE_HEADER_SIZE, PAGE_SIZE};
use rebuild::fuzzing;

/// Random bytes with a mostly valid header and line pointers, so that the decoders pass their first checks.
fn generate_random_page(random: &mut Random) -> [u8; PAGE_SIZE] {
    let mask = [0xff, 0x1f, 0x03][random.next_up_to(2) as usize];
    let mut bytes = std::array::from_fn(|_| random.next_u64() as u8 & mask);
    let pointer_count = random.next_up_to(12) as usize;
    let special = PAGE_SIZE - 8 * random.next_up_to(2) as usize;
    for (offset, value) in [(12, PAGE_HEADER_SIZE + 4 * pointer_count), (14, 100), (16, special)] {
        bytes[offset..offset + 2].copy_from_slice(&(value as u16).to_le_bytes());
    }
    for offset in (PAGE_HEADER_SIZE..).step_by(4).take(pointer_count) {
        let flags = if random.next_up_to(5) == 0 { random.next_up_to(3) } else { 1 };
        let pointer = (100 + random.next_up_to(7000)) | flags << 15 | (16 + random.next_up_to(700)) << 17;
        bytes[offset..offset + 4].copy_from_slice(&(pointer as u32).to_le_bytes());
    }
    bytes[random.next_up_to(200) as usize] = random.next_u64() as u8;
    bytes
}

#[test]
fn random_page_is_rejected_or_fully_accounted() {
    let mut random = Random::new(1);
    let (accounted_count, rewritten_count, index_page_count) =
        fuzzing::decode_pages((0..5000).map(|_| generate_random_page(&mut random)));
    assert!(
        accounted_count > 2000 && rewritten_count > 500 && index_page_count > 100,
        "{accounted_count} {rewritten_count}"
    );
}
