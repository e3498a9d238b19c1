//! The images of this process's JIT code, by address. A signal handler may search it.

#![expect(unsafe_code, reason = "points at images that a registry owns")]

mod left_right;
mod names;
mod primitives;

use std::collections::BTreeMap;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use once_cell::race::OnceBox;
use parking_lot::Mutex;

use self::left_right::LeftRight;
use self::names::Names;
use self::primitives::UnsafeCell;
use crate::elf;
use crate::sync::Lock;

/// From the start of a section of code, and the address of its image, to the section's end and the image.
type Sections = BTreeMap<(u64, usize), (u64, Arc<Image>)>;

static SECTIONS: LeftRight<Sections> = LeftRight::new(
    [const { UnsafeCell(std::cell::UnsafeCell::new(BTreeMap::new())) }; 2],
    AtomicUsize::new(0),
    [const { AtomicUsize::new(0) }; 2],
);

/// It is held for each change, and across a fork.
pub static WRITER: Mutex<()> = Mutex::new(());

static IS_EAGER: AtomicBool = AtomicBool::new(false);

pub struct Image {
    bytes: NonNull<[u8]>,
    pub module: Option<Box<str>>,
    /// Unlike a `OnceLock`, this cannot be left locked by a fork.
    names: OnceBox<Names>,
}

// SAFETY: the bytes belong to no thread.
unsafe impl Send for Image {}
// SAFETY: nothing writes to the bytes.
unsafe impl Sync for Image {}

impl Image {
    fn bytes(&self) -> &[u8] {
        // SAFETY: an image is reached only through its `Indexed`, or by a reader, for which the drop of that waits.
        unsafe { self.bytes.as_ref() }
    }

    /// It reads the image at the first call.
    pub fn names(&self) -> &Names {
        self.names.get_or_init(|| Box::new(Names::of(self.bytes())))
    }

    pub fn names_if_read(&self) -> Option<&Names> {
        self.names.get()
    }
}

/// Keeps an image in the index. Dropping it waits for those who may be reading the image.
pub struct Indexed(Arc<Image>);

impl Indexed {
    /// # Safety
    ///
    /// `image` must stay as it is until the result has been dropped.
    pub unsafe fn new(image: &[u8], module: Option<Box<str>>) -> Self {
        let indexed = Self(Arc::new(Image { bytes: image.into(), module, names: OnceBox::new() }));
        indexed.for_each_section(|sections, key, end| _ = sections.insert(key, (end, Arc::clone(&indexed.0))));
        // If `read_eagerly` has missed the image, it came before that write, and so the flag is seen here.
        if is_eager() {
            indexed.0.names();
        }
        indexed
    }

    fn for_each_section(&self, change: impl Fn(&mut Sections, (u64, usize), u64)) {
        let (image, _writer) = (self.0.bytes(), Lock::lock(&WRITER));
        let change_all = |sections: &mut Sections| {
            for code in elf::code_ranges(image) {
                change(sections, (code.start, image.as_ptr().addr()), code.end);
            }
        };
        // SAFETY: the lock keeps other writers out.
        unsafe { SECTIONS.write(change_all) };
    }
}

impl Drop for Indexed {
    fn drop(&mut self) {
        self.for_each_section(|sections, key, _| _ = sections.remove(&key));
    }
}

/// Calls `read` with the image of the code at `address`. It takes no lock and does not allocate.
pub fn with_image_at<T>(address: u64, read: impl FnOnce(&Image) -> Option<T>) -> Option<T> {
    SECTIONS.read(|sections| {
        let (_, (end, image)) = sections.range(..=(address, usize::MAX)).next_back()?;
        if address < *end { read(image) } else { None }
    })
}

/// Reads every image now, and each later one as it comes.
pub fn read_eagerly() {
    IS_EAGER.store(true, Ordering::Relaxed);
    SECTIONS.read(|sections| sections.values().for_each(|(_, image)| _ = image.names()));
}

pub fn is_eager() -> bool {
    IS_EAGER.load(Ordering::Relaxed)
}

/// # Safety
///
/// This must be the child of a fork that was taken under [`WRITER`], and by a thread that was not reading.
pub unsafe fn forget_other_threads() {
    // SAFETY: every reader was a thread that the child does not have.
    unsafe { SECTIONS.forget_readers() };
}
