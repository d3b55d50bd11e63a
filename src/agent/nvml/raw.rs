//! The NVML calls that nvml-wrapper lacks.
#![allow(unsafe_code)]

use std::{mem, ptr};

use nvml_wrapper::{
    Device,
    error::{NvmlError, nvml_sym, nvml_try},
};
use nvml_wrapper_sys::bindings::{field_id, nvmlFieldValue_t, nvmlGpuInstanceInfo_t};

pub fn instance_id(slice: &Device<'_>) -> Result<u32, NvmlError> {
    let call = nvml_sym(slice.nvml().lib().nvmlDeviceGetGpuInstanceId.as_ref())?;
    let mut id = 0;
    // SAFETY: the handle lives as long as `slice`, and `id` outlives the call.
    nvml_try(unsafe { call(slice.handle(), &mut id) })?;
    Ok(id)
}

/// A GPU instance's profile id and first memory slot. It needs privilege.
pub fn placement(card: &Device<'_>, instance_id: u32) -> Result<(u32, u32), NvmlError> {
    let find = nvml_sym(card.nvml().lib().nvmlDeviceGetGpuInstanceById.as_ref())?;
    let describe = nvml_sym(card.nvml().lib().nvmlGpuInstanceGetInfo.as_ref())?;
    let mut instance = ptr::null_mut();
    // SAFETY: the handle lives as long as `card`, the struct is plain data, and `instance` is set before its use.
    unsafe {
        let mut info: nvmlGpuInstanceInfo_t = mem::zeroed();
        nvml_try(find(card.handle(), instance_id, &mut instance))?;
        nvml_try(describe(instance, &mut info))?;
        Ok((info.profileId, info.placement.start))
    }
}

/// KiB sent and received over all NVLinks so far. The wrapper can ask about link 0 only.
pub fn nvlink_kib(card: &Device<'_>) -> Result<u64, NvmlError> {
    const ALL_LINKS: u32 = u32::MAX;
    let call = nvml_sym(card.nvml().lib().nvmlDeviceGetFieldValues.as_ref())?;
    let ids = [field_id::NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_TX, field_id::NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_RX];
    // SAFETY: the structs are plain data, the count is the array's length, and both fields are 64-bit counters.
    unsafe {
        let mut fields = ids.map(|id| nvmlFieldValue_t { fieldId: id, scopeId: ALL_LINKS, ..mem::zeroed() });
        nvml_try(call(card.handle(), 2, fields.as_mut_ptr()))?;
        fields
            .iter()
            .try_fold(0, |sum: u64, field| nvml_try(field.nvmlReturn).map(|()| sum.wrapping_add(field.value.ullVal)))
    }
}
