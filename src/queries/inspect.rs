//! Answering `dyn-prof inspect`. The job is held while it is read, and not for the disk.

use std::io;
use std::time::Duration;

use dyn_prof_analysis::inspect::Inspected;
use dyn_prof_analysis::tensor::Tensor;
use dyn_prof_analysis::tensor::file::Format;
use dyn_prof_monitor::control::REPLIES;
use dyn_prof_os::host;
use dyn_prof_protocol::query::Inspection;

use crate::context::RankContext;
use crate::memory;
use crate::runtime::InspectRequest;
use crate::tensor_files::write_tensor;

pub fn answer(context: &RankContext, inspection: Inspection) -> Result<Inspected, String> {
    let Inspection { name, slice, save_as, timeout_ms } = inspection;
    let format =
        save_as.map(|it| Format::from_extension(&it).ok_or("it knows no such kind of file"));
    let format = format.transpose()?;
    // Every rank of the host may be asked at once, and a device's tensor is copied twice.
    let copies = 3 * context.segment().ranks().len().max(1) as u64;
    let request = InspectRequest {
        name,
        slice: slice.map(|text| text.parse()).transpose()?,
        wants_copy: format.is_some(),
        room: memory::available().map_or(u64::MAX, |bytes| bytes / copies),
    };
    let (runtime, member) = (context.runtime.clone(), context.member.clone());
    let (step, seen) = context.at_boundary(Duration::from_millis(timeout_ms), move || {
        (member.step(), runtime.inspect(&request))
    })?;
    let (inspected, copy) = seen.map_err(|error| error.to_string())?;
    let file = format.zip(copy).map(|(format, copy)| save(context, format, &copy)).transpose();
    Ok(Inspected {
        step,
        file: file.map_err(|error| format!("cannot save it: {error}"))?,
        ..inspected
    })
}

/// Leaves `tensor` among the replies for the client to take away, and returns its name there.
fn save(context: &RankContext, format: Format, tensor: &Tensor) -> io::Result<String> {
    if !format.holds(tensor.dtype) {
        return Err(io::Error::other(format!("only a .pt file can hold {}", tensor.dtype)));
    }
    let dir = context.control.reopen()?.make_child(REPLIES)?;
    let name = format!("{:x}.{}", host::unique(), format.extension());
    write_tensor(&dir, &name, format, tensor).map(|_| name)
}
