//! Where a tensor's elements lie in memory, and a walk over them.

#[derive(Clone, Copy, Debug)]
struct Axis {
    len: usize,
    /// In elements.
    stride: usize,
}

/// An order of elements, in the fewest axes that give it.
#[derive(Clone, Debug)]
pub struct Layout {
    row: Axis,
    /// The other axes, from the innermost out.
    outer: Vec<Axis>,
}

impl Layout {
    pub fn dense(len: usize) -> Self {
        Self { row: Axis { len, stride: 1 }, outer: Vec::new() }
    }

    /// The logical order of a tensor that is not empty, and whose bounds have been checked.
    pub fn strided(shape: &[usize], strides: &[usize]) -> Self {
        Self::of(shape.iter().zip(strides).rev().map(|(&len, &stride)| Axis { len, stride }))
    }

    fn of(innermost_first: impl Iterator<Item = Axis>) -> Self {
        let mut axes = innermost_first.filter(|axis| axis.len != 1);
        let mut layout = Self::dense(1);
        layout.row = axes.next().unwrap_or(layout.row);
        for axis in axes {
            let inner = layout.outer.last_mut().unwrap_or(&mut layout.row);
            if axis.stride == inner.stride * inner.len {
                inner.len *= axis.len;
            } else {
                layout.outer.push(axis);
            }
        }
        layout
    }

    pub fn len(&self) -> usize {
        self.outer.iter().fold(self.row.len, |len, axis| len * axis.len)
    }

    /// The same elements in the order of memory, without the repeats of expanded axes.
    pub fn in_memory_order(&self) -> Self {
        if self.outer.is_empty() && self.row.stride != 0 {
            return self.clone();
        }
        let mut axes: Vec<_> = self.outer.iter().copied().chain([self.row]).collect();
        axes.sort_by_key(|axis| axis.stride);
        Self::of(axes.into_iter().filter(|axis| axis.stride != 0))
    }

    fn start_of_row(&self, mut row: usize) -> usize {
        let mut start = 0;
        for axis in &self.outer {
            start += row % axis.len * axis.stride;
            row /= axis.len;
        }
        start
    }
}

/// Gives the elements of a layout in order, as contiguous blocks.
pub struct Walk<'a> {
    bytes: &'a [u8],
    element_size: usize,
    layout: Layout,
    next: usize,
    gathered: Vec<u8>,
}

impl<'a> Walk<'a> {
    /// Starts at the element whose index is `first`.
    pub fn new(bytes: &'a [u8], element_size: usize, layout: Layout, first: usize) -> Self {
        Self { bytes, element_size, layout, next: first, gathered: Vec::new() }
    }

    /// The next `most` elements, or as many as are left. They are copied only if they lie apart.
    pub fn take(&mut self, most: usize) -> Option<&[u8]> {
        let (size, row) = (self.element_size, self.layout.row);
        let count = most.min(self.layout.len() - self.next);
        if count == 0 {
            return None;
        }
        let (mut row_number, mut column) = (self.next / row.len, self.next % row.len);
        self.next += count;
        let rest_of_row = |row_number, column| {
            &self.bytes[(self.layout.start_of_row(row_number) + column * row.stride) * size..]
        };
        if row.stride == 1 && count <= row.len - column {
            return Some(&rest_of_row(row_number, column)[..count * size]);
        }

        self.gathered.resize(count * size, 0);
        let mut unfilled = &mut self.gathered[..];
        while !unfilled.is_empty() {
            let len = (unfilled.len() / size).min(row.len - column);
            let (to, rest) = unfilled.split_at_mut(len * size);
            gather(rest_of_row(row_number, column), row.stride, size, to);
            (unfilled, row_number, column) = (rest, row_number + 1, 0);
        }
        Some(&self.gathered)
    }
}

fn gather(from: &[u8], stride: usize, element_size: usize, to: &mut [u8]) {
    fn sized<const SIZE: usize>(from: &[u8], stride: usize, to: &mut [u8]) {
        let from = from.as_chunks::<SIZE>().0;
        for (index, element) in to.as_chunks_mut().0.iter_mut().enumerate() {
            *element = from[index * stride];
        }
    }
    match element_size {
        _ if stride == 1 => to.copy_from_slice(&from[..to.len()]),
        1 => sized::<1>(from, stride, to),
        2 => sized::<2>(from, stride, to),
        4 => sized::<4>(from, stride, to),
        8 => sized::<8>(from, stride, to),
        _ => sized::<16>(from, stride, to),
    }
}
