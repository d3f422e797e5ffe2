//! A tensor's memory, borrowed or owned.

use super::decode::decode;
use super::layout::{Layout, Walk};
use super::{Dtype, Stats, stats};

/// The elements that are gathered at a time from a tensor that is not contiguous.
const GATHERED: usize = 4096;

/// Why some bytes are not the tensor that they were said to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ViewError {
    #[error("the shape and the strides differ in length")]
    Strides,
    #[error("the shape is too large")]
    TooLarge,
    /// Its last element is past the end of the bytes.
    #[error("the shape needs {needed} bytes, and there are {present}")]
    OutOfBounds {
        /// The bytes up to the end of the last element.
        needed: usize,
        present: usize,
    },
}

/// A tensor in someone else's memory, with any strides and any alignment.
#[derive(Clone, Debug)]
pub struct View<'a> {
    bytes: &'a [u8],
    dtype: Dtype,
    shape: Vec<usize>,
    layout: Layout,
}

impl<'a> View<'a> {
    /// The tensor whose first element starts `bytes`. Strides count elements.
    pub fn new(
        bytes: &'a [u8],
        dtype: Dtype,
        shape: &[usize],
        strides: &[usize],
    ) -> Result<Self, ViewError> {
        let bytes = first(Self::span(dtype, shape, strides)?, bytes)?;
        let layout = match count(dtype, shape)? {
            0 => Layout::dense(0),
            _ => Layout::strided(shape, strides),
        };
        Ok(Self { bytes, dtype, shape: shape.to_vec(), layout })
    }

    /// The row-major tensor at the start of `bytes`.
    pub fn contiguous(bytes: &'a [u8], dtype: Dtype, shape: &[usize]) -> Result<Self, ViewError> {
        let len = count(dtype, shape)?;
        let bytes = first(len * dtype.size(), bytes)?;
        Ok(Self { bytes, dtype, shape: shape.to_vec(), layout: Layout::dense(len) })
    }

    /// The bytes from the start of such a tensor's first element to the end of its last.
    pub fn span(dtype: Dtype, shape: &[usize], strides: &[usize]) -> Result<usize, ViewError> {
        if shape.len() != strides.len() {
            return Err(ViewError::Strides);
        }
        if shape.contains(&0) {
            return Ok(0);
        }
        let reach = |span: usize, (len, &stride): (&usize, _)| {
            span.checked_add((len - 1).checked_mul(stride)?)
        };
        let elements = shape.iter().zip(strides).try_fold(1, reach);
        elements.and_then(|it| it.checked_mul(dtype.size())).ok_or(ViewError::TooLarge)
    }

    pub fn dtype(&self) -> Dtype {
        self.dtype
    }

    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub fn len(&self) -> usize {
        self.layout.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Its statistics, computed on this thread.
    pub fn stats(&self) -> Stats {
        self.stats_on(1)
    }

    /// The same statistics, to the last bit, from this thread and up to `threads - 1` others.
    ///
    /// Those start only for a large tensor, inherit this thread's signal mask, and end here.
    pub fn stats_on(&self, threads: usize) -> Stats {
        stats::measure(self.bytes, self.dtype, &self.layout, threads)
    }

    /// Whether it has no NaN and no infinity, which is quicker to tell than its statistics.
    pub fn is_finite(&self) -> bool {
        stats::is_finite(self.bytes, self.dtype, &self.layout)
    }

    /// zlib's CRC-32 of the bytes that a contiguous copy would have.
    pub fn crc32(&self) -> u32 {
        let mut hasher = crc32fast::Hasher::new();
        self.for_each_block(|block| hasher.update(block));
        hasher.finalize()
    }

    /// A contiguous copy.
    pub fn to_tensor(&self) -> Tensor {
        let mut bytes = Vec::with_capacity(self.len() * self.dtype.size());
        self.for_each_block(|block| bytes.extend_from_slice(block));
        Tensor { dtype: self.dtype, shape: self.shape.clone(), bytes }
    }

    /// Reads its elements in row-major order.
    pub fn values(&self) -> Values<'a> {
        self.values_from(0)
    }

    /// The same, from the element that has `first` before it.
    pub fn values_from(&self, first: usize) -> Values<'a> {
        Values { dtype: self.dtype, walk: self.walk(first.min(self.len())) }
    }

    fn walk(&self, first: usize) -> Walk<'a> {
        Walk::new(self.bytes, self.dtype.size(), self.layout.clone(), first)
    }

    fn for_each_block(&self, mut visit: impl FnMut(&[u8])) {
        let mut walk = self.walk(0);
        while let Some(block) = walk.take(GATHERED) {
            visit(block);
        }
    }
}

/// The number of elements in `shape`, if their bytes can be counted too.
fn count(dtype: Dtype, shape: &[usize]) -> Result<usize, ViewError> {
    if shape.contains(&0) {
        return Ok(0);
    }
    let bytes = shape.iter().try_fold(dtype.size(), |bytes, &len| bytes.checked_mul(len));
    bytes.map(|_| shape.iter().product()).ok_or(ViewError::TooLarge)
}

fn first(needed: usize, bytes: &[u8]) -> Result<&[u8], ViewError> {
    bytes.get(..needed).ok_or(ViewError::OutOfBounds { needed, present: bytes.len() })
}

/// A reader of a tensor's elements. Complex ones are read as magnitudes, and integers beyond 2^53
/// are rounded.
pub struct Values<'a> {
    dtype: Dtype,
    walk: Walk<'a>,
}

impl Values<'_> {
    /// Fills `values` with the next elements, and returns how many: fewer only at the end.
    pub fn fill(&mut self, values: &mut [f64]) -> usize {
        let block = self.walk.take(values.len()).unwrap_or_default();
        decode(self.dtype, block, values);
        block.len() / self.dtype.size()
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tensor {
    pub dtype: Dtype,
    pub shape: Vec<usize>,
    /// Its elements, in row-major order.
    pub bytes: Vec<u8>,
}

impl Tensor {
    /// Borrows it.
    ///
    /// # Panics
    ///
    /// If its bytes are too few for its shape. Check foreign ones with [`View::contiguous`].
    pub fn view(&self) -> View<'_> {
        View::contiguous(&self.bytes, self.dtype, &self.shape).expect("a tensor fills its shape")
    }

    /// Its elements in a row, with each complex one as its two parts.
    pub fn real_view(&self) -> View<'_> {
        let dtype = self.dtype.complex_part().unwrap_or(self.dtype);
        View::contiguous(&self.bytes, dtype, &[self.bytes.len() / dtype.size()])
            .expect("its bytes fill that")
    }
}

/// Visits the elements of `views` side by side, as far as the shortest goes.
pub fn walk_together<const N: usize>(views: [View<'_>; N], mut visit: impl FnMut([f64; N])) {
    let (mut readers, mut blocks) = (views.map(|view| view.values()), [[0.0; 512]; N]);
    loop {
        let filled = readers.iter_mut().zip(&mut blocks).map(|(reader, block)| reader.fill(block));
        match filled.min() {
            None | Some(0) => return,
            Some(count) => (0..count).for_each(|at| visit(blocks.each_ref().map(|it| it[at]))),
        }
    }
}
