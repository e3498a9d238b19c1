//! Describes any code generator's code once, for debuggers, the unwinder, perf and [`symbolize()`](crate::symbolize()).
//!
//! ```
//! use jitsan::describe::{Description, Function};
//!
//! # let code = 0x7000_0000..0x7000_0020;
//! let function = Function::new("average", code).lines("query.sql", [(0x04, 1), (0x10, 2)]);
//! // SAFETY: it has no frame rules, and writes no jitdump.
//! let registration = unsafe { Description::of_functions("query", [function]).register() }?;
//! assert_eq!(jitsan::symbolize(0x7000_0012).unwrap().frames[0].to_string(), "average at query.sql:2");
//!
//! drop(registration); // Do this before freeing the code.
//! # Ok::<(), jitsan::describe::Error>(())
//! ```

mod debug_info;
mod description;
mod error;
mod extents;
pub(crate) mod frame_rules;
mod function;
mod object;
mod perf;
mod publish;

pub use self::description::{Description, EXTENT_LIMIT};
pub use self::error::Error;
pub use self::function::Function;
#[cfg(feature = "_jit")]
pub(crate) use self::{
    extents::join as join_extents,
    perf::Formats,
    publish::{Forms, Published},
};
