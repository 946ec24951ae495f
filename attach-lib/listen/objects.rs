//! The objects that this process has loaded, and the slots through which they reach symbols.

use core::ffi::{CStr, c_char, c_int, c_void};
use core::ops::Range;
use core::slice;
use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

const PAGE: usize = 4096;
const PT_LOAD: u32 = 1;
const PT_DYNAMIC: u32 = 2;
const PT_GNU_RELRO: u32 = 0x6474_e552;
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
/// The tags of each table of relocations, and of its size.
const TABLES: [(usize, usize); 2] = [(7, 8), (23, 2)];
/// The relocations that put a symbol's address into a slot: plain, for data, and for calls.
const SLOTS: [usize; 3] = [1, 6, 7];
const READ: c_int = 1;
const WRITE: c_int = 2;

unsafe extern "C" {
    fn dl_iterate_phdr(
        visit: unsafe extern "C" fn(&Object, usize, *mut c_void) -> c_int,
        data: *mut c_void,
    ) -> c_int;
    fn mprotect(start: usize, length: usize, protection: c_int) -> c_int;
    fn sched_yield() -> c_int;
}

#[repr(C)]
struct Segment {
    kind: u32,
    _flags: u32,
    _offset: usize,
    address: usize,
    _physical: [usize; 2],
    size: usize,
    _alignment: usize,
}

/// The start of a `dl_phdr_info`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Object {
    bias: usize,
    path: *const c_char,
    segments: *const Segment,
    count: u16,
}

impl Object {
    /// The first that passes a test.
    pub fn find<F: Fn(&Self) -> bool>(test: F) -> Option<Self> {
        unsafe extern "C" fn visit<F: Fn(&Object) -> bool>(
            object: &Object,
            _: usize,
            data: *mut c_void,
        ) -> c_int {
            // SAFETY: it is the pair below.
            let (test, found) = unsafe { &mut *data.cast::<(F, Option<Object>)>() };
            *found = Some(*object).filter(test);
            found.is_some().into()
        }
        let mut search = (test, None::<Self>);
        // SAFETY: the pair outlives the call.
        unsafe { dl_iterate_phdr(visit::<F>, (&raw mut search).cast()) };
        search.1
    }

    /// The one in which an address lies.
    pub fn holding(address: usize) -> Option<Self> {
        Self::find(|object| object.holds(address))
    }

    pub fn holds(&self, address: usize) -> bool {
        self.ranges(PT_LOAD).any(|range| range.contains(&address))
    }

    /// Its path, which is empty for the program.
    pub fn path(&self) -> &'static CStr {
        // SAFETY: the loader keeps the string while the object is loaded.
        if self.path.is_null() { c"" } else { unsafe { CStr::from_ptr(self.path) } }
    }

    pub fn file_name(&self) -> &[u8] {
        self.path().to_bytes().rsplit(|byte| *byte == b'/').next().unwrap_or_default()
    }

    fn ranges(&self, kind: u32) -> impl Iterator<Item = Range<usize>> {
        // SAFETY: the loader keeps the table while the object is loaded.
        let segments = unsafe { slice::from_raw_parts(self.segments, self.count.into()) };
        let start = |segment: &Segment| self.bias.wrapping_add(segment.address);
        segments.iter().filter(move |it| it.kind == kind).map(move |it| start(it)..start(it) + it.size)
    }

    fn tag(&self, tag: usize) -> Option<usize> {
        let table = self.ranges(PT_DYNAMIC).next()?;
        // SAFETY: the dynamic table is mapped, and made of pairs of words.
        let entries = unsafe { slice::from_raw_parts(table.start as *const [usize; 2], table.len() / 16) };
        entries.iter().take_while(|[own, _]| *own != 0).find(|[own, _]| *own == tag).map(|[_, value]| *value)
    }

    /// glibc has added the bias to such a value, and musl has not.
    fn pointer(&self, tag: usize) -> Option<usize> {
        self.tag(tag).map(|value| if self.holds(value) { value } else { self.bias.wrapping_add(value) })
    }

    /// Makes every reference of its own to the symbol `name` lead to `address`.
    pub fn rebind(&self, name: &CStr, address: usize) {
        let Some((strings, symbols)) = self.pointer(DT_STRTAB).zip(self.pointer(DT_SYMTAB)) else { return };
        for (table, size) in
            TABLES.into_iter().filter_map(|(table, size)| self.pointer(table).zip(self.tag(size)))
        {
            // SAFETY: the loader has followed these same tables. A symbol has 24 bytes, and starts with its name.
            unsafe {
                for [offset, info, _] in slice::from_raw_parts(table as *const [usize; 3], size / 24) {
                    let own = strings + *((symbols + (info >> 32) * 24) as *const u32) as usize;
                    if SLOTS.contains(&(info & 0xffff_ffff)) && CStr::from_ptr(own as *const c_char) == name {
                        self.store(self.bias.wrapping_add(*offset), address);
                    }
                }
            }
        }
    }

    /// Writes a slot, and leaves its page as the loader had it.
    fn store(&self, slot: usize, value: usize) {
        static BUSY: AtomicBool = AtomicBool::new(false);
        let page = slot & !(PAGE - 1);
        let is_read_only = self
            .ranges(PT_GNU_RELRO)
            .any(|it| (it.start & !(PAGE - 1)..it.end & !(PAGE - 1)).contains(&page));
        // SAFETY: the slot is a word of this object's, and is writable while it is written. Only one thread at a time
        // changes a protection.
        unsafe {
            let slot = AtomicUsize::from_ptr(slot as *mut usize);
            if core::ptr::read_volatile(slot.as_ptr()) == value {
                return;
            }
            while BUSY.swap(true, Ordering::Acquire) {
                sched_yield();
            }
            if !is_read_only || mprotect(page, PAGE, READ | WRITE) == 0 {
                slot.store(value, Ordering::Release);
            }
            if is_read_only {
                mprotect(page, PAGE, READ);
            }
            BUSY.store(false, Ordering::Release);
        }
    }
}
