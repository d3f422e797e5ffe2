//! Redirects one library's calls of a C function, by its slots in the global offset table.
//!
//! Only shared libraries are changed. An executable's slot may be what all others call through.

use std::ffi::{CStr, c_int, c_void};
use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Release};

use libc::{Elf64_Phdr, Elf64_Sym, dl_phdr_info};

const DT_PLTRELSZ: usize = 2;
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_RELA: usize = 7;
const DT_RELASZ: usize = 8;
const DT_JMPREL: usize = 23;
/// `GLOB_DAT` and `JUMP_SLOT`.
const SLOT_TYPES: &[u32] = if cfg!(target_arch = "x86_64") {
    &[6, 7]
} else if cfg!(target_arch = "aarch64") {
    &[1025, 1026]
} else {
    &[]
};

/// One function, as one library imports it.
pub struct Import {
    /// What the name of the library's file starts with.
    library: &'static str,
    name: &'static CStr,
    /// What the library called before. It is never 0 once a slot has been changed.
    real: AtomicUsize,
}

impl Import {
    pub const fn new(library: &'static str, name: &'static CStr) -> Self {
        Self { library, name, real: AtomicUsize::new(0) }
    }

    pub fn real(&self) -> usize {
        self.real.load(Acquire)
    }

    /// Has the library call `hook`, and says whether it does. It may not be loaded yet.
    ///
    /// # Safety
    ///
    /// `hook` must have the function's signature, and pass each call on to [`Self::real`].
    pub unsafe fn redirect(&self, hook: usize) -> bool {
        let mut is_redirected = false;
        self.each_slot(|library, slot| {
            let present = slot.load(Acquire);
            let is_bound = present != hook && !library.extent().contains(&present);
            if self.real() == 0 {
                // SAFETY: the name ends in a NUL.
                let global = unsafe { libc::dlsym(libc::RTLD_DEFAULT, self.name.as_ptr()) };
                self.real.store(if is_bound { present } else { global as usize }, Release);
            }
            // Another tool's hook may lead to ours, and ours must not then lead back to it.
            let is_free = self.real() != 0 && (!is_bound || present == self.real());
            is_redirected |= present == hook || is_free && library.write(slot, hook);
        });
        is_redirected
    }

    /// Undoes that. A call that is under way still finds [`Self::real`].
    pub fn restore(&self, hook: usize) {
        self.each_slot(|library, slot| {
            if slot.load(Acquire) == hook {
                library.write(slot, self.real());
            }
        });
    }

    fn each_slot(&self, mut visit: impl FnMut(&Library, &AtomicUsize)) {
        for library in Library::named(self.library) {
            // SAFETY: these libraries are never unloaded.
            unsafe { library.slots(self.name) }.into_iter().for_each(|it| visit(&library, it));
        }
    }
}

struct Library {
    base: usize,
    segments: Vec<Elf64_Phdr>,
}

impl Library {
    fn named(prefix: &str) -> Vec<Self> {
        type Search<'a> = (&'a str, Vec<Library>);
        unsafe extern "C" fn add(info: *mut dl_phdr_info, _: usize, search: *mut c_void) -> c_int {
            // SAFETY: the loader passes a valid description, and the pointer that it was given.
            let (info, (prefix, found)) = unsafe { (&*info, &mut *search.cast::<Search>()) };
            // SAFETY: as above. A name that is not null ends in a NUL.
            let path =
                (!info.dlpi_name.is_null()).then(|| unsafe { CStr::from_ptr(info.dlpi_name) });
            let name = path.and_then(|it| it.to_bytes().rsplit(|&byte| byte == b'/').next());
            if name.is_some_and(|it| it.starts_with(prefix.as_bytes())) {
                // SAFETY: as above.
                let segments =
                    unsafe { std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()) };
                found.push(Library { base: info.dlpi_addr as usize, segments: segments.to_vec() });
            }
            0
        }
        let mut search: Search = (prefix, Vec::new());
        // SAFETY: `add` takes that pointer for what it is, and does not keep it.
        unsafe { libc::dl_iterate_phdr(Some(add), (&raw mut search).cast()) };
        search.1
    }

    fn segments_of(&self, kind: u32) -> impl Iterator<Item = Range<usize>> {
        let segments = self.segments.iter().filter(move |it| it.p_type == kind);
        segments.map(|it| {
            self.base + it.p_vaddr as usize..self.base + (it.p_vaddr + it.p_memsz) as usize
        })
    }

    fn extent(&self) -> Range<usize> {
        self.base..self.segments_of(libc::PT_LOAD).map(|it| it.end).max().unwrap_or(0)
    }

    /// # Safety
    ///
    /// The library must stay loaded.
    unsafe fn slots(&self, name: &CStr) -> Vec<&'static AtomicUsize> {
        let Some(dynamic) = self.segments_of(libc::PT_DYNAMIC).next() else { return Vec::new() };
        // SAFETY: that segment is a list of tags and values, which the loader has mapped.
        let entries = unsafe {
            std::slice::from_raw_parts(dynamic.start as *const [usize; 2], dynamic.len() / 16)
        };
        let value = |tag| {
            entries.iter().take_while(|it| it[0] != 0).find(|it| it[0] == tag).map(|it| it[1])
        };
        // glibc makes these absolute, and musl does not.
        let address = |tag| value(tag).map(|it| if it < self.base { self.base + it } else { it });
        let (Some(symbols), Some(strings)) = (address(DT_SYMTAB), address(DT_STRTAB)) else {
            return Vec::new();
        };
        let tables = [(DT_JMPREL, DT_PLTRELSZ), (DT_RELA, DT_RELASZ)].into_iter().filter_map(
            |(table, size)| {
                // SAFETY: each is a list of an offset, a symbol with a type, and an addend.
                Some(unsafe {
                    std::slice::from_raw_parts(
                        address(table)? as *const [u64; 3],
                        value(size)? / 24,
                    )
                })
            },
        );
        let slots = tables.flatten().filter(|[_, info, _]| SLOT_TYPES.contains(&(*info as u32)));
        // SAFETY: the loader has followed the same indices, and a slot is an aligned word.
        let slots = slots.filter_map(|&[offset, info, _]| unsafe {
            let symbol = &*(symbols as *const Elf64_Sym).add((info >> 32) as usize);
            let is_it = CStr::from_ptr((strings + symbol.st_name as usize) as *const _) == name;
            is_it.then(|| AtomicUsize::from_ptr((self.base + offset as usize) as *mut usize))
        });
        slots.collect()
    }

    /// Says whether it could. The loader makes some slots read-only, in whole pages.
    fn write(&self, slot: &AtomicUsize, value: usize) -> bool {
        let size = rustix::param::page_size();
        let page_of = |address: usize| address - address % size;
        let page = page_of(slot.as_ptr().addr());
        let mut protected = self.segments_of(libc::PT_GNU_RELRO);
        let is_protected = protected.any(|it| (page_of(it.start)..page_of(it.end)).contains(&page));
        // SAFETY: the page is the library's own data, and stays readable throughout.
        let protect =
            |access| !is_protected || unsafe { libc::mprotect(page as _, size, access) } == 0;
        let is_writable = protect(libc::PROT_READ | libc::PROT_WRITE);
        if is_writable {
            slot.store(value, Release);
            protect(libc::PROT_READ);
        }
        is_writable
    }
}
