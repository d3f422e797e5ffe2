//! Where another process has the interpreter's symbols, by its mappings and their ELF files.

use std::fs::{self, File};
use std::io;

use object::read::elf::ElfFile64;
use object::{NativeEndian, Object, ObjectSegment, ObjectSymbol, ReadCache};

use crate::memory::Address;
use crate::unreadable::Unreadable;

#[derive(Debug, Clone, Copy)]
pub struct Symbol {
    pub address: Address,
    pub bytes: u64,
}

/// The mapping of a file's start.
struct Image<'a> {
    /// As `map_files` names it.
    range: (Address, Address),
    path: &'a str,
}

/// Each of `names`, from the program, or else from its libpython.
pub fn find<const N: usize>(pid: u32, names: [&str; N]) -> Result<[Option<Symbol>; N], Unreadable> {
    let refused = |error| Unreadable::of(pid, &error);
    let maps = fs::read(format!("/proc/{pid}/maps")).map_err(refused)?;
    let program = fs::read_link(format!("/proc/{pid}/exe")).map_err(refused)?;
    let (maps, program) = (String::from_utf8_lossy(&maps), program.to_string_lossy());

    let mut images = Vec::from_iter(maps.lines().filter_map(Image::parse));
    images.retain(|it| it.path == program || it.is_named_python());
    // The linker may have moved a library's variable into the program.
    images.sort_by_key(|it| it.path != program);
    let mut found = [None; N];
    for image in images {
        let file = match image.path == program {
            true => File::open(format!("/proc/{pid}/exe")),
            false => image.open(pid),
        };
        let file = file.map_err(|error| Unreadable::Binary(image.path.to_owned(), error))?;
        image.look_up(file, &names, &mut found);
    }
    Ok(found)
}

impl<'a> Image<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        let number = |text| Address::from_str_radix(text, 16).ok();
        let mut fields = line.split(' ');
        let (start, end) = fields.next()?.split_once('-')?;
        let image = Self { range: (number(start)?, number(end)?), path: &line[line.find('/')?..] };
        (number(fields.nth(1)?)? == 0).then_some(image)
    }

    fn is_named_python(&self) -> bool {
        let name = self.path.rsplit('/').next().unwrap_or_default();
        let version = name.trim_start_matches("lib").strip_prefix("python");
        version.is_some_and(|it| it.starts_with(['2', '3']))
    }

    /// Only a privileged process may open the very file. Its path may be of another namespace, or
    /// of this one if the process has only changed its root.
    fn open(&self, pid: u32) -> io::Result<File> {
        let (start, end) = self.range;
        File::open(format!("/proc/{pid}/map_files/{start:x}-{end:x}"))
            .or_else(|_| File::open(format!("/proc/{pid}/root{}", self.path)))
            .or_else(|_| File::open(self.path))
    }

    /// Fills in those that are not `found` yet. What is no ELF file of this machine's has none.
    fn look_up(&self, file: File, names: &[&str], found: &mut [Option<Symbol>]) {
        let file = ReadCache::new(file);
        let Ok(elf) = ElfFile64::<NativeEndian, _>::parse(&file) else { return };
        let Some(first) = elf.segments().next() else { return };
        let shift = self.range.0.wrapping_sub(first.address().wrapping_sub(first.file_range().0));
        // A program that can load extensions exports these, however it was stripped.
        let is_static = elf.dynamic_symbols().next().is_none();
        let symbols = if is_static { elf.symbols() } else { elf.dynamic_symbols() };
        for symbol in symbols.filter(|it| !it.is_undefined()) {
            let name = symbol.name().unwrap_or_default();
            if let Some(index) = names.iter().position(|&it| it == name) {
                let address = symbol.address().wrapping_add(shift);
                found[index].get_or_insert(Symbol { address, bytes: symbol.size() });
            }
        }
    }
}
