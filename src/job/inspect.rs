//! Answering `dyn-prof inspect`. The job is held for the look, and not for the disk.

use std::io::{self, BufWriter};
use std::time::Duration;

use dyn_prof_analysis::inspect::{Finding, Slice};
use dyn_prof_analysis::tensor::Tensor;
use dyn_prof_analysis::tensor::file::{self, Format};
use dyn_prof_monitor::control::REPLIES;
use dyn_prof_os::host;
use dyn_prof_protocol::query::Inspection;

use super::Job;
use crate::memory;

/// What a backend is to look at.
#[derive(Debug)]
pub struct InspectRequest {
    /// A tensor or a module. Empty is everything.
    pub name: String,
    /// The elements to show.
    pub slice: Option<Slice>,
    /// Whether to bring a copy of the tensor.
    pub wants_copy: bool,
    /// The most bytes that a copy on the host may have.
    pub room: u64,
}

pub fn inspect(job: &Job, inspection: Inspection) -> Result<Finding, String> {
    let Inspection { name, slice, save_as, patience_ms } = inspection;
    let format =
        save_as.map(|it| Format::from_extension(&it).ok_or("it knows no such kind of file"));
    let format = format.transpose()?;
    // Every rank of the host may be asked at once, and a device's tensor is copied twice.
    let copies = 3 * job.member.segment().ranks().len().max(1) as u64;
    let request = InspectRequest {
        name,
        slice: slice.map(|text| text.parse()).transpose()?,
        wants_copy: format.is_some(),
        room: memory::available().map_or(u64::MAX, |bytes| bytes / copies),
    };
    let (backend, member) = (job.backend.clone(), job.member.clone());
    let (step, seen) = job.at_boundary(Duration::from_millis(patience_ms), move || {
        (member.step(), backend.inspect(&request))
    })?;
    let (finding, copy) = seen.map_err(|error| error.to_string())?;
    let file = format.zip(copy).map(|(format, copy)| save(job, format, &copy)).transpose();
    Ok(Finding { step, file: file.map_err(|error| format!("cannot save it: {error}"))?, ..finding })
}

/// Leaves `tensor` among the replies for the asker to take away, and returns its name there.
fn save(job: &Job, format: Format, tensor: &Tensor) -> io::Result<String> {
    if !format.holds(tensor.dtype) {
        return Err(io::Error::other(format!("only a .pt file can hold {}", tensor.dtype)));
    }
    let dir = job.control.reopen()?.make_child(REPLIES)?;
    let draft = dir.draft()?;
    file::write(format, tensor, BufWriter::new(&draft.file))?;
    let name = format!("{:x}.{}", host::unique(), format.extension());
    draft.publish([name.clone()]).map(|_| name)
}
