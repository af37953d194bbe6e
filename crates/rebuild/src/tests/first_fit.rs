use crate::first_fit::{FirstFitTree, get_required_free_space};

#[test]
fn finds_the_same_block_as_a_linear_search() {
    for page_count in [1, 2, 7, 64, 100] {
        let mut free_space: Vec<usize> = (0..page_count).map(|block| block * 7919 % 8000).collect();
        let mut tree = FirstFitTree::new(page_count as u32, 1 << 20);
        free_space.iter().for_each(|&bytes| tree.push(bytes));
        for step in 0..500 {
            let (required_bytes, first_block) = (1 + step * 613 % 8100, step * 31 % (page_count + 1));
            let expected = (first_block..page_count).find(|&block| free_space[block] >= required_bytes);
            assert_eq!(tree.find_block(required_bytes, first_block as u32), expected.map(|block| block as u32));
            free_space[step % page_count] = step * 97 % 8000;
            tree.set((step % page_count) as u32, step * 97 % 8000);
        }
    }
}

#[test]
fn forgets_its_pages_at_the_memory_limit() {
    let mut tree = FirstFitTree::new(1000, 16);
    (0..6).for_each(|_| tree.push(100));
    assert_eq!((tree.find_block(100, 0), tree.get(3), tree.get_end_block()), (Some(4), 0, 6));
}

#[test]
fn reserves_the_fillfactor_unless_the_tuple_requires_an_empty_page() {
    let required_bytes = [(100, 100), (100, 50), (5000, 50), (8100, 50)]
        .map(|(length, fillfactor)| get_required_free_space(length, fillfactor));
    assert_eq!(required_bytes, [104, 4200, 8016, 8104]);
}
