//! Memrefs, laid out as MLIR's C interface expects them.

#![expect(unsafe_code, reason = "a descriptor holds raw pointers")]

use std::ffi::c_void;
use std::marker::PhantomData;
use std::ops::Deref;
use std::{fmt, ptr};

/// A `memref` of rank `N` over a borrowed slice.
///
/// ```
/// let mut data = [1.0_f32, 2.0, 3.0, 4.0, 5.0, 6.0];
/// let matrix = jitsan::mlir::MemRef::new(&mut data, [2, 3])?;
/// assert_eq!(matrix.get([1, 0]), Some(&4.0));
/// # Ok::<(), jitsan::mlir::ShapeError>(())
/// ```
///
/// Its layout is that of MLIR's `StridedMemRefType`, so a pointer to it can go to any `_mlir_ciface_` function.
#[repr(C)]
pub struct MemRef<'a, T, const N: usize> {
    allocated: *mut T,
    aligned: *mut T,
    offset: isize,
    sizes: [usize; N],
    strides: [isize; N],
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: it is a mutable borrow of its elements.
unsafe impl<T: Send, const N: usize> Send for MemRef<'_, T, N> {}
// SAFETY: a shared reference to it gives only shared access to its elements.
unsafe impl<T: Sync, const N: usize> Sync for MemRef<'_, T, N> {}

/// A shape does not fit its slice.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a memref with {shape} does not fit a slice of {length} elements")]
pub struct ShapeError {
    shape: String,
    length: usize,
}

impl<'a, T, const N: usize> MemRef<'a, T, N> {
    /// All of `data`, in row-major order, as a memref with the default layout has it.
    pub fn new(data: &'a mut [T], sizes: [usize; N]) -> Result<Self, ShapeError> {
        Self::row_major(data, sizes)
    }

    /// `data` is borrowed for `'a`.
    fn row_major(data: *mut [T], sizes: [usize; N]) -> Result<Self, ShapeError> {
        let (mut strides, mut count) = ([0; N], Some(1_isize));
        for (stride, &size) in strides.iter_mut().zip(&sizes).rev() {
            *stride = count.unwrap_or(0);
            count = count.and_then(|count| count.checked_mul(size.try_into().ok()?));
        }
        if count.map(isize::cast_unsigned) != Some(data.len()) {
            return Err(ShapeError { shape: format!("sizes {sizes:?}"), length: data.len() });
        }
        Self::over(data, 0, sizes, strides)
    }

    /// A view of `data`, counted in elements. Only a function whose type has a matching `strided` layout heeds it.
    pub fn strided(
        data: &'a mut [T],
        offset: usize,
        sizes: [usize; N],
        strides: [isize; N],
    ) -> Result<Self, ShapeError> {
        Self::over(data, offset, sizes, strides)
    }

    /// `data` is borrowed for `'a`.
    fn over(data: *mut [T], offset: usize, sizes: [usize; N], strides: [isize; N]) -> Result<Self, ShapeError> {
        let fits = || {
            let start = isize::try_from(offset).ok()?;
            let (mut lowest, mut highest) = (start, start);
            for (&size, &stride) in sizes.iter().zip(&strides) {
                let reach = (isize::try_from(size).ok()? - 1).max(0).checked_mul(stride)?;
                (lowest, highest) = (lowest.checked_add(reach.min(0))?, highest.checked_add(reach.max(0))?);
            }
            (sizes.contains(&0) || (lowest >= 0 && highest.cast_unsigned() < data.len())).then_some(start)
        };
        let shape = || format!("offset {offset}, sizes {sizes:?} and strides {strides:?}");
        let offset = fits().ok_or_else(|| ShapeError { shape: shape(), length: data.len() })?;
        let start = data.cast::<T>();
        Ok(Self { allocated: start, aligned: start, offset, sizes, strides, borrow: PhantomData })
    }

    /// How many elements it has along each dimension.
    pub fn sizes(&self) -> [usize; N] {
        self.sizes
    }

    /// How many elements apart neighbours are along each dimension.
    pub fn strides(&self) -> [isize; N] {
        self.strides
    }

    /// The element at `index`, unless that is out of bounds.
    pub fn get(&self, index: [usize; N]) -> Option<&T> {
        let steps = index.iter().zip(&self.strides).map(|(&step, &stride)| step.cast_signed() * stride);
        let inside = index.iter().zip(&self.sizes).all(|(step, size)| step < size);
        // SAFETY: every index within the sizes leads to an element.
        inside.then(|| unsafe { &*self.aligned.offset(self.offset + steps.sum::<isize>()) })
    }

    /// Its elements, in row-major order.
    pub fn iter(&self) -> impl Iterator<Item = &T> {
        let next = |index: &[usize; N]| {
            let mut index = *index;
            let dimension = (0..N).rfind(|&dimension| index[dimension] + 1 < self.sizes[dimension])?;
            index[dimension] += 1;
            index[dimension + 1..].fill(0);
            Some(index)
        };
        std::iter::successors(Some([0; N]), next).map_while(|index| self.get(index))
    }
}

impl<T, const N: usize> fmt::Debug for MemRef<'_, T, N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MemRef").field("sizes", &self.sizes).field("strides", &self.strides).finish_non_exhaustive()
    }
}

/// A [`MemRef`] over a shared slice, for a function that only reads it.
#[repr(transparent)]
#[derive(Debug)]
pub struct MemRefView<'a, T, const N: usize>(MemRef<'a, T, N>, PhantomData<&'a [T]>);

impl<'a, T, const N: usize> MemRefView<'a, T, N> {
    /// As [`MemRef::new`].
    pub fn new(data: &'a [T], sizes: [usize; N]) -> Result<Self, ShapeError> {
        Ok(Self(MemRef::row_major(ptr::from_ref(data).cast_mut(), sizes)?, PhantomData))
    }

    /// As [`MemRef::strided`].
    pub fn strided(data: &'a [T], offset: usize, sizes: [usize; N], strides: [isize; N]) -> Result<Self, ShapeError> {
        Ok(Self(MemRef::over(ptr::from_ref(data).cast_mut(), offset, sizes, strides)?, PhantomData))
    }
}

impl<'a, T, const N: usize> Deref for MemRefView<'a, T, N> {
    type Target = MemRef<'a, T, N>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

/// A `memref<*x…>`: a borrowed [`MemRef`] of any rank, from [`MemRef::unranked`] or [`MemRef::unranked_mut`].
#[repr(C)]
#[derive(Debug)]
pub struct UnrankedMemRef<'a, T> {
    rank: usize,
    descriptor: *const c_void,
    borrow: PhantomData<&'a mut [T]>,
}

impl<T, const N: usize> MemRef<'_, T, N> {
    /// It as an unranked memref, for a function that only reads it.
    pub fn unranked(&self) -> UnrankedMemRef<'_, T> {
        UnrankedMemRef { rank: N, descriptor: ptr::from_ref(self).cast(), borrow: PhantomData }
    }

    /// It as an unranked memref, for a function that may write to it.
    pub fn unranked_mut(&mut self) -> UnrankedMemRef<'_, T> {
        self.unranked()
    }
}

/// An unranked memref that a function has allocated and returned. Dropping it frees it.
#[repr(transparent)]
#[derive(Debug)]
pub struct OwnedUnrankedMemRef<T: 'static>(UnrankedMemRef<'static, T>);

impl<T> OwnedUnrankedMemRef<T> {
    /// How many dimensions it has.
    pub fn rank(&self) -> usize {
        self.0.rank
    }

    /// It as a ranked memref, if its rank is `N`.
    pub fn ranked<const N: usize>(&self) -> Option<&MemRef<'_, T, N>> {
        // SAFETY: the descriptor is that of a memref of its rank.
        (self.0.rank == N).then(|| unsafe { &*self.0.descriptor.cast() })
    }
}

impl<T> Drop for OwnedUnrankedMemRef<T> {
    fn drop(&mut self) {
        // SAFETY: only `invoke` makes one. Its caller has promised that the elements came from `malloc` and are ours,
        // and MLIR returns the descriptor, which begins with their address, in memory from `malloc` too.
        unsafe {
            libc::free(self.0.descriptor.cast::<*mut c_void>().read());
            libc::free(self.0.descriptor.cast_mut());
        }
    }
}

/// A memref that a function has allocated and returned. Dropping it frees it.
#[repr(transparent)]
#[derive(Debug)]
pub struct OwnedMemRef<T: 'static, const N: usize>(MemRef<'static, T, N>);

impl<T, const N: usize> Deref for OwnedMemRef<T, N> {
    type Target = MemRef<'static, T, N>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<T, const N: usize> Drop for OwnedMemRef<T, N> {
    fn drop(&mut self) {
        // SAFETY: only `invoke` makes one, and its caller has promised that it came from `malloc` and is ours.
        unsafe { libc::free(self.0.allocated.cast::<c_void>()) };
    }
}
