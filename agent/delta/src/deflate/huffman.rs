//! Huffman codes, with ties broken as zlib breaks them.

/// A subtree: its weight, its height, and its node.
type Entry = (u32, u8, usize);

fn sift_down(heap: &mut [Entry], mut at: usize) {
    let rank = |entry: Entry| (entry.0, entry.1);
    while 2 * at + 1 < heap.len() {
        let mut child = 2 * at + 1;
        child += usize::from(child + 1 < heap.len() && rank(heap[child + 1]) <= rank(heap[child]));
        if rank(heap[at]) <= rank(heap[child]) {
            break;
        }
        heap.swap(at, child);
        at = child;
    }
}

/// The code length of each symbol, up to the last one that has a code.
pub fn lengths(counts: &[u32], limit: usize) -> Vec<u8> {
    let mut heap: Vec<Entry> =
        counts.iter().enumerate().filter(|c| *c.1 > 0).map(|(i, &n)| (n, 0, i)).collect();
    let mut symbols = heap.last().map_or(0, |entry| entry.2 + 1);
    while heap.len() < 2 {
        let filler = if symbols < 3 { symbols } else { 0 };
        symbols = symbols.max(filler + 1);
        heap.push((1, 0, filler));
    }
    for at in (0..heap.len() / 2).rev() {
        sift_down(&mut heap, at);
    }
    // Each node with its parent, lightest first.
    let (mut merged, mut parent) = (Vec::new(), symbols);
    while heap.len() > 1 {
        let first = heap.swap_remove(0);
        sift_down(&mut heap, 0);
        let second = heap[0];
        merged.extend([(first.2, parent), (second.2, parent)]);
        heap[0] = (first.0 + second.0, first.1.max(second.1) + 1, parent);
        sift_down(&mut heap, 0);
        parent += 1;
    }
    let (mut depths, mut leaves, mut too_deep) = (vec![0_u8; parent], [0_usize; 16], 0_usize);
    for &(node, parent) in merged.iter().rev() {
        too_deep += usize::from(usize::from(depths[parent]) == limit);
        depths[node] = (depths[parent] + 1).min(limit as u8);
        leaves[usize::from(depths[node])] += usize::from(node < symbols);
    }
    if too_deep > 0 {
        for _ in 0..too_deep.div_ceil(2) {
            let Some(depth) = (1..limit).rfind(|&depth| leaves[depth] > 0) else { break };
            leaves[depth] -= 1;
            leaves[depth + 1] += 2;
            leaves[limit] -= 1;
        }
        let deepest_first =
            (1..=limit).rev().flat_map(|depth| std::iter::repeat_n(depth as u8, leaves[depth]));
        for (&(node, _), depth) in merged.iter().filter(|pair| pair.0 < symbols).zip(deepest_first) {
            depths[node] = depth;
        }
    }
    depths.truncate(symbols);
    depths
}

/// The canonical code of each symbol, in the order of writing, with its length.
pub fn codes(lengths: &[u8]) -> Vec<(u32, u32)> {
    let mut next = [0_u32; 16];
    for &length in lengths.iter().filter(|&&length| length > 0) {
        for longer in length + 1..16 {
            next[usize::from(longer)] += 1 << (longer - length);
        }
    }
    let assign = |&length: &u8| {
        let code = &mut next[usize::from(length)];
        *code += 1;
        ((*code - 1).reverse_bits().unbounded_shr(32 - u32::from(length)), u32::from(length))
    };
    lengths.iter().map(assign).collect()
}
