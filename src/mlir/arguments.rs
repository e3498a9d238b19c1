//! The Rust types that can go into and come out of an MLIR function, and what each is after lowering.

use std::ffi::c_void;

use super::memref::{MemRef, OwnedMemRef};

/// An integer, a float, a `bool`, a raw pointer, or a reference to a [`MemRef`]. `index` is `isize` or `usize`.
pub trait Argument: sealed::Argument {}

/// A tuple of up to sixteen [`Argument`]s.
pub trait Arguments: sealed::Arguments {}

/// `()`, an integer, a float, a raw pointer, or an [`OwnedMemRef`].
pub trait Output: sealed::Output {}

impl<T: sealed::Argument> Argument for T {}
impl<T: sealed::Arguments> Arguments for T {}
impl<T: sealed::Output> Output for T {}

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
        fn lowered() -> String;
    }
}

/// The types of the function and of its C interface, as LLVM prints them. Only both together fix the ranks.
pub(super) fn lowered_types<A: Arguments, R: Output>() -> [String; 2] {
    let (arguments, result) = (A::lowered(), R::lowered());
    // A memref is passed by pointer, and its parts begin with one.
    let mut passed: Vec<_> = arguments.iter().map(|parts| parts[0]).collect();
    let by_pointer = matches!(R::RETURN, Return::Descriptor);
    passed.splice(..0, by_pointer.then_some("ptr"));
    let interface = format!("{} ({})", if by_pointer { "void" } else { &result }, passed.join(", "));
    [format!("{result} ({})", arguments.concat().join(", ")), interface]
}

macro_rules! scalars {
    ($($lowered:literal: $([$($generic:ident)?] $kind:ty),*;)*) => {$($(
        impl<$($generic)?> sealed::Argument for $kind {
            fn lowered() -> Vec<&'static str> {
                vec![$lowered]
            }
        }

        impl<$($generic)?> sealed::Output for $kind {
            const RETURN: Return = Return::Value;
            fn lowered() -> String {
                $lowered.to_owned()
            }
        }
    )*)*};
}

scalars! {
    "i8": [] i8, [] u8;
    "i16": [] i16, [] u16;
    "i32": [] i32, [] u32;
    "i64": [] i64, [] u64, [] isize, [] usize;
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

impl sealed::Output for () {
    const RETURN: Return = Return::Nothing;
    fn lowered() -> String {
        "void".to_owned()
    }
}

impl<T, const N: usize> sealed::Output for OwnedMemRef<T, N> {
    const RETURN: Return = Return::Descriptor;
    fn lowered() -> String {
        if N == 0 { "{ ptr, ptr, i64 }".to_owned() } else { format!("{{ ptr, ptr, i64, [{N} x i64], [{N} x i64] }}") }
    }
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
        tuples!($($value: $kind)*);
    };
}

tuples!(a: A b: B c: C d: D e: E f: F g: G h: H i: I j: J k: K l: L m: M n: N o: O p: P);
