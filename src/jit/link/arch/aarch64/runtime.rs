//! The functions that atomic operations become under `-moutline-atomics`, which compilers have on by default. They choose
//! their instructions by the CPU, and only the compiler's static library defines them.

#![expect(unsafe_code, reason = "names the compiler's functions")]

macro_rules! helper {
    ($($part:literal)*) => {{
        unsafe extern "C" {
            #[link_name = concat!("__aarch64_", $($part),*)]
            fn helper();
        }
        (concat!($($part),*), helper as *const () as u64)
    }};
}

/// The helpers for each of these operations and sizes, in each memory order.
macro_rules! helpers {
    ($($name:literal)*) => {
        [$(helper!($name "_relax"), helper!($name "_acq"), helper!($name "_rel"), helper!($name "_acq_rel")),*]
    };
}

pub fn find(name: &str) -> Option<u64> {
    let name = name.strip_prefix("__aarch64_")?;
    let all = helpers!(
        "cas1" "cas2" "cas4" "cas8" "cas16" "swp1" "swp2" "swp4" "swp8" "ldadd1" "ldadd2" "ldadd4" "ldadd8"
        "ldclr1" "ldclr2" "ldclr4" "ldclr8" "ldeor1" "ldeor2" "ldeor4" "ldeor8" "ldset1" "ldset2" "ldset4" "ldset8"
    );
    all.into_iter().find(|&(helper, _)| helper == name).map(|(_, address)| address)
}
