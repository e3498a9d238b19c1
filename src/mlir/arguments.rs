//! The Rust types that can go into and come out of an MLIR function, and what each is after lowering.

use std::ffi::c_void;

use super::memref::{MemRef, MemRefView, OwnedMemRef, OwnedUnrankedMemRef, UnrankedMemRef};

/// An integer, a float, a `bool`, a raw pointer, or a reference to a [`MemRef`], a [`MemRefView`] or an
/// [`UnrankedMemRef`]. `index` is `isize` or `usize`.
pub trait Argument: sealed::Argument {}

/// A tuple of up to sixteen [`Argument`]s.
pub trait Arguments: sealed::Arguments {}

/// An integer, a float, a `bool`, a raw pointer, an [`OwnedMemRef`] or an [`OwnedUnrankedMemRef`]; a tuple of two to
/// sixteen of those; or `()`.
pub trait Output: sealed::Output {}

impl<T: sealed::Argument> Argument for T {}
impl<T: sealed::Arguments> Arguments for T {}
impl<T: sealed::Output> Output for T {}

/// The bits of an `f16`, which stable Rust has no type for.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct F16(pub u16);

/// The bits of a `bf16`.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Bf16(pub u16);

/// How a result comes back from a C interface.
pub enum Return {
    Nothing,
    /// Through the last slot of the packed array.
    Value,
    /// Through a pointer that is passed as the first argument.
    Descriptor,
}

/// Each type is laid out as the C interface's parameter is, so its own address is its slot in the packed array.
pub(super) mod sealed {
    use super::{Return, c_void};

    pub trait Argument {
        /// The parameters that it becomes in the function behind the C interface.
        fn lowered() -> Vec<&'static str>;
    }

    pub trait Arguments {
        fn lowered() -> Vec<Vec<&'static str>>;
        fn slots(&mut self) -> impl Iterator<Item = *mut c_void>;
    }

    pub trait Output {
        const RETURN: Return;
        /// What the function writes.
        type Raw;
        fn lowered() -> String;
        fn from_raw(raw: Self::Raw) -> Self;
    }

    /// An output that can be one of several.
    pub trait Single: Output {}
}

/// The types of the function and of its C interface, as LLVM prints them. Only both together fix the ranks.
pub(super) fn lowered_types<A: Arguments, R: Output>() -> [String; 2] {
    let (arguments, result) = (A::lowered(), R::lowered());
    // Only a memref has several parts, and it is passed by pointer.
    let mut passed: Vec<_> = arguments.iter().map(|parts| if let [only] = parts[..] { only } else { "ptr" }).collect();
    let by_pointer = matches!(R::RETURN, Return::Descriptor);
    passed.splice(..0, by_pointer.then_some("ptr"));
    let interface = format!("{} ({})", if by_pointer { "void" } else { &result }, passed.join(", "));
    [format!("{result} ({})", arguments.concat().join(", ")), interface]
}

/// An output that the function writes as it is.
macro_rules! single {
    ([$($generics:tt)*] $kind:ty, $return:expr, $lowered:expr) => {
        impl<$($generics)*> sealed::Single for $kind {}

        impl<$($generics)*> sealed::Output for $kind {
            const RETURN: Return = $return;
            type Raw = Self;
            fn lowered() -> String {
                $lowered
            }
            fn from_raw(raw: Self) -> Self {
                raw
            }
        }
    };
}

macro_rules! scalars {
    ($($lowered:literal: $([$($generic:ident)?] $kind:ty),*;)*) => {$($(
        impl<$($generic)?> sealed::Argument for $kind {
            fn lowered() -> Vec<&'static str> {
                vec![$lowered]
            }
        }

        single!([$($generic)?] $kind, Return::Value, $lowered.to_owned());
    )*)*};
}

scalars! {
    "i8": [] i8, [] u8;
    "i16": [] i16, [] u16;
    "i32": [] i32, [] u32;
    "i64": [] i64, [] u64, [] isize, [] usize;
    "half": [] F16;
    "bfloat": [] Bf16;
    "float": [] f32;
    "double": [] f64;
    "ptr": [T] *const T, [T] *mut T;
}

impl sealed::Argument for bool {
    fn lowered() -> Vec<&'static str> {
        vec!["i1"]
    }
}

impl<T, const N: usize> sealed::Argument for &MemRef<'_, T, N> {
    fn lowered() -> Vec<&'static str> {
        ["ptr", "ptr"].into_iter().chain(std::iter::repeat_n("i64", 1 + 2 * N)).collect()
    }
}

impl<T, const N: usize> sealed::Argument for &mut MemRef<'_, T, N> {
    fn lowered() -> Vec<&'static str> {
        <&MemRef<'_, T, N>>::lowered()
    }
}

impl<T, const N: usize> sealed::Argument for &MemRefView<'_, T, N> {
    fn lowered() -> Vec<&'static str> {
        <&MemRef<'_, T, N>>::lowered()
    }
}

impl<T> sealed::Argument for &UnrankedMemRef<'_, T> {
    fn lowered() -> Vec<&'static str> {
        vec!["i64", "ptr"]
    }
}

impl sealed::Output for () {
    const RETURN: Return = Return::Nothing;
    type Raw = ();
    fn lowered() -> String {
        "void".to_owned()
    }
    fn from_raw((): ()) {}
}

impl sealed::Single for bool {}

impl sealed::Output for bool {
    const RETURN: Return = Return::Value;
    /// LLVM leaves open what a store of an `i1` puts into the other seven bits.
    type Raw = u8;
    fn lowered() -> String {
        "i1".to_owned()
    }
    fn from_raw(raw: u8) -> Self {
        raw & 1 != 0
    }
}

single!([T] OwnedUnrankedMemRef<T>, Return::Descriptor, "{ i64, ptr }".to_owned());
single!([T, const N: usize] OwnedMemRef<T, N>, Return::Descriptor, match N {
    0 => "{ ptr, ptr, i64 }".to_owned(),
    _ => format!("{{ ptr, ptr, i64, [{N} x i64], [{N} x i64] }}"),
});

/// Several results are lowered to a structure, which is laid out as in C.
macro_rules! results {
    ($_only:ident: $_only_kind:ident) => {};
    ($($value:ident: $kind:ident)*) => {
        const _: () = {
            #[repr(C)]
            pub struct Structure<$($kind),*>($($kind),*);

            impl<$($kind: sealed::Single),*> sealed::Output for ($($kind,)*) {
                const RETURN: Return = Return::Descriptor;
                type Raw = Structure<$($kind::Raw),*>;
                fn lowered() -> String {
                    format!("{{ {} }}", [$($kind::lowered()),*].join(", "))
                }
                fn from_raw(Structure($($value),*): Self::Raw) -> Self {
                    ($($kind::from_raw($value),)*)
                }
            }
        };
    };
}

macro_rules! tuples {
    () => {
        tuples!(@one);
    };
    (@one $($value:ident: $kind:ident)*) => {
        impl<$($kind: Argument),*> sealed::Arguments for ($($kind,)*) {
            fn lowered() -> Vec<Vec<&'static str>> {
                vec![$($kind::lowered()),*]
            }

            fn slots(&mut self) -> impl Iterator<Item = *mut c_void> {
                let ($($value,)*) = self;
                [$(std::ptr::from_mut($value).cast()),*].into_iter()
            }
        }
    };
    ($first:ident: $first_kind:ident $($value:ident: $kind:ident)*) => {
        tuples!(@one $first: $first_kind $($value: $kind)*);
        results!($first: $first_kind $($value: $kind)*);
        tuples!($($value: $kind)*);
    };
}

tuples!(a: A b: B c: C d: D e: E f: F g: G h: H i: I j: J k: K l: L m: M n: N o: O p: P);
