//! NVIDIA's management library, which comes with the driver. It makes no CUDA context, and waits
//! for no kernel, but any call of it can hang on a GPU that has failed.

use std::ffi::{CStr, CString, c_char, c_int, c_uint, c_void};
use std::ptr::null_mut;

const LIBRARY: &CStr = c"libnvidia-ml.so.1";
/// `NVML_CLOCK_SM`.
const CLOCK_OF_CORES: c_int = 1;

type Device = *mut c_void;

pub struct Nvml {
    error_string: unsafe extern "C" fn(c_int) -> *const c_char,
    device_by_uuid: unsafe extern "C" fn(*const c_char, *mut Device) -> c_int,
    clock: unsafe extern "C" fn(Device, c_int, *mut c_uint) -> c_int,
    throttle_reasons: unsafe extern "C" fn(Device, *mut u64) -> c_int,
    utilization: unsafe extern "C" fn(Device, *mut [c_uint; 2]) -> c_int,
}

/// One GPU.
pub struct Gpu<'a>(&'a Nvml, Device);

impl Nvml {
    /// It is never shut down or unloaded, since the job may be using it too.
    pub fn open() -> Result<Self, String> {
        // SAFETY: the name ends in a NUL.
        let library = unsafe { libc::dlopen(LIBRARY.as_ptr(), libc::RTLD_LAZY) };
        if library.is_null() {
            return Err(format!("{} cannot be loaded", LIBRARY.to_string_lossy()));
        }
        // SAFETY: the library is open, and each type is the one that nvml.h declares.
        unsafe {
            let init: unsafe extern "C" fn() -> c_int = function(library, c"nvmlInit_v2")?;
            let this = Self {
                error_string: function(library, c"nvmlErrorString")?,
                device_by_uuid: function(library, c"nvmlDeviceGetHandleByUUID")?,
                clock: function(library, c"nvmlDeviceGetClockInfo")?,
                throttle_reasons: function(library, c"nvmlDeviceGetCurrentClocksEventReasons")
                    .or_else(|_| function(library, c"nvmlDeviceGetCurrentClocksThrottleReasons"))?,
                utilization: function(library, c"nvmlDeviceGetUtilizationRates")?,
            };
            this.check("start", init()).map(|()| this)
        }
    }

    /// By its UUID, as its index differs between CUDA and NVML.
    pub fn gpu(&self, uuid: &str) -> Result<Gpu<'_>, String> {
        let (uuid, mut device) = (CString::new(uuid).unwrap_or_default(), null_mut());
        // SAFETY: the text ends in a NUL, and there is room for the result.
        let status = unsafe { (self.device_by_uuid)(uuid.as_ptr(), &raw mut device) };
        self.check("find the GPU", status).map(|()| Gpu(self, device))
    }

    fn check(&self, action: &str, status: c_int) -> Result<(), String> {
        if status == 0 {
            return Ok(());
        }
        // SAFETY: it gives a constant that ends in a NUL, for any number.
        let text = unsafe { CStr::from_ptr((self.error_string)(status)) };
        Err(format!("NVML could not {action}: {}", text.to_string_lossy()))
    }
}

impl Gpu<'_> {
    pub fn clock_mhz(&self) -> Result<u64, String> {
        let (&Self(nvml, device), mut mhz) = (self, 0);
        // SAFETY: the device is NVML's own, and there is room for the result.
        let status = unsafe { (nvml.clock)(device, CLOCK_OF_CORES, &raw mut mhz) };
        nvml.check("read the clock", status).map(|()| mhz.into())
    }

    pub fn throttle_reasons(&self) -> Result<u64, String> {
        let (&Self(nvml, device), mut reasons) = (self, 0);
        // SAFETY: the device is NVML's own, and there is room for the result.
        let status = unsafe { (nvml.throttle_reasons)(device, &raw mut reasons) };
        nvml.check("read the throttle reasons", status).map(|()| reasons)
    }

    /// How much of the last sixth of a second or more had a kernel running. MIG does not tell.
    pub fn busy_percent(&self) -> Option<u64> {
        let (&Self(nvml, device), mut kernels_and_memory) = (self, [0; 2]);
        // SAFETY: the device is NVML's own, and the result is a struct of two such numbers.
        let status = unsafe { (nvml.utilization)(device, &raw mut kernels_and_memory) };
        (status == 0).then_some(kernels_and_memory[0].into())
    }
}

/// # Safety
///
/// `library` must be open, and `F` the type of a pointer to its function `name`.
unsafe fn function<F>(library: *mut c_void, name: &CStr) -> Result<F, String> {
    // SAFETY: the caller vouches for the library, and the name ends in a NUL.
    let address = unsafe { libc::dlsym(library, name.as_ptr()) };
    if address.is_null() {
        return Err(format!("NVML lacks {}", name.to_string_lossy()));
    }
    // SAFETY: the caller vouches for the type.
    Ok(unsafe { std::mem::transmute_copy(&address) })
}
