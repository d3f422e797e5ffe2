//! Times reading and sealing a trace: `cargo run --release --example throughput TRACE [MAX_BYTES]`.

use std::{env, error::Error, path::PathBuf, time::Instant};

use dyn_prof_analysis::trace::{Additions, Codec, Item, read_file, seal};

fn main() -> Result<(), Box<dyn Error>> {
    let path = PathBuf::from(env::args_os().nth(1).ok_or("name a trace")?);
    let max_bytes = env::args().nth(2).map_or(Ok(u64::MAX), |bytes| bytes.parse())?;

    let (start, mut events) = (Instant::now(), 0);
    read_file(&path, |item| {
        events += u64::from(matches!(item, Item::Event(_)));
        Ok(())
    })?;
    println!("read: {:.0?}, {events} events", start.elapsed());

    for codec in [Codec::Plain, Codec::Gzip, Codec::Zstd] {
        let (start, mut out) = (Instant::now(), tempfile::tempfile()?);
        let sealed = seal(Some(&path), &Additions::default(), codec, max_bytes, &mut out)?;
        println!("seal, {codec:?}: {:.0?}, {sealed:?}", start.elapsed());
    }
    Ok(())
}
