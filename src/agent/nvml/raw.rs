//! The NVML calls that nvml-wrapper lacks, or gets wrong on some libraries.
#![allow(unsafe_code)]

use std::{mem, ptr};

use nvml_wrapper::{
    Device,
    error::{NvmlError, nvml_sym, nvml_try},
};
use nvml_wrapper_sys::bindings::{
    field_id, nvmlFieldValue_t, nvmlGpuInstanceInfo_t, nvmlProcessesUtilizationInfo_t, nvmlReturn_t,
};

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

#[derive(Clone, Copy)]
pub enum ProcessKind {
    Compute,
    Graphics,
    MpsClient,
}

pub struct ProcessSample {
    pub pid: u32,
    pub taken_at: u64,
    /// Compute, memory bandwidth, encoder and decoder.
    pub percents: [u32; 4],
}

/// Each process's id, with its memory in bytes if the driver knows that.
pub fn processes(device: &Device<'_>, kind: ProcessKind) -> Result<Vec<(u32, Option<u64>)>, NvmlError> {
    let library = device.nvml().lib();
    let call = nvml_sym(match kind {
        ProcessKind::Compute => library.nvmlDeviceGetComputeRunningProcesses_v3.as_ref(),
        ProcessKind::Graphics => library.nvmlDeviceGetGraphicsRunningProcesses_v3.as_ref(),
        ProcessKind::MpsClient => library.nvmlDeviceGetMPSComputeRunningProcesses_v3.as_ref(),
    })?;
    // SAFETY: the struct is plain data, the handle lives as long as `device`, and `rows` has room for `count`.
    let rows = unsafe { list(|count, rows| call(device.handle(), count, rows)) }?;
    Ok(rows.iter().map(|row| (row.pid, Some(row.usedGpuMemory).filter(|bytes| *bytes != u64::MAX))).collect())
}

/// `since` is in microseconds from 1970.
pub fn process_utilization(device: &Device<'_>, since: u64) -> Result<Vec<ProcessSample>, NvmlError> {
    let call = nvml_sym(device.nvml().lib().nvmlDeviceGetProcessUtilization.as_ref())?;
    // SAFETY: as in `processes`.
    let rows = unsafe { list(|count, rows| call(device.handle(), rows, count, since)) }?;
    let samples = rows.iter().map(|row| ProcessSample {
        pid: row.pid,
        taken_at: row.timeStamp,
        percents: [row.smUtil, row.memUtil, row.encUtil, row.decUtil],
    });
    Ok(samples.collect())
}

pub fn processes_utilization_info(device: &Device<'_>, since: u64) -> Result<Vec<ProcessSample>, NvmlError> {
    const VERSION_1: u32 = size_of::<nvmlProcessesUtilizationInfo_t>() as u32 | 1 << 24;
    let call = nvml_sym(device.nvml().lib().nvmlDeviceGetProcessesUtilizationInfo.as_ref())?;
    // SAFETY: as in `processes`, and the request outlives the call.
    let rows = unsafe {
        list(|count, rows| {
            let mut request = nvmlProcessesUtilizationInfo_t {
                version: VERSION_1,
                processSamplesCount: *count,
                lastSeenTimeStamp: since,
                procUtilArray: rows,
            };
            let status = call(device.handle(), &mut request);
            *count = request.processSamplesCount;
            status
        })
    }?;
    let samples = rows.iter().map(|row| ProcessSample {
        pid: row.pid,
        taken_at: row.timeStamp,
        percents: [row.smUtil, row.memUtil, row.encUtil, row.decUtil],
    });
    Ok(samples.collect())
}

/// Libraries differ in how they answer a query for a list's size, so this offers room from the start.
///
/// # Safety
/// All zeroes must be a valid `Row`.
unsafe fn list<Row: Clone>(call: impl Fn(&mut u32, *mut Row) -> nvmlReturn_t) -> Result<Vec<Row>, NvmlError> {
    for room in [256, 16_384] {
        // SAFETY: the caller's promise.
        let (mut rows, mut count) = (vec![unsafe { mem::zeroed::<Row>() }; room as usize], room);
        match nvml_try(call(&mut count, rows.as_mut_ptr())) {
            Err(NvmlError::InsufficientSize(_)) => continue,
            status => status?,
        }
        rows.truncate(count as usize);
        return Ok(rows);
    }
    Err(NvmlError::InsufficientSize(None))
}
