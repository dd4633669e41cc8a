//! Reads a rank's `.dump_metadata` folder.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value as Json;

use super::files;
use crate::debugger::Device;
use crate::error::IoContext;
use crate::exchange::files::fault;
use crate::{Error, Result};

/// The folder that holds a rank's tensors, or `None` if it dumped none.
pub(super) fn net_folder(rank_folder: &Path) -> Result<Option<PathBuf>> {
    let path = rank_folder.join(".dump_metadata/data_dump.json");
    let settings = read(&path)?;
    let name = settings["common_dump_settings"]["net_name"].as_str();
    let name = name.ok_or_else(|| fault(&path, None, "it has no common_dump_settings.net_name"))?;
    // Looked up among the entries, so that the name cannot lead out of the dump.
    Ok(files::entries(rank_folder)?.into_iter().find(|entry| entry.file_name() == Some(name.as_ref())))
}

/// Where a rank ran. Without a rank table, its device id is the rank.
pub(super) fn device(rank_folder: &Path, rank: u32) -> Result<Device> {
    let optional = |name| match read(&rank_folder.join(".dump_metadata").join(name)) {
        Err(Error::NotFound { .. }) => Ok(Json::Null),
        other => other,
    };
    let (config, table) = (optional("config.json")?, optional("hccl.json")?);
    let text = |value: &Json| value.as_str().unwrap_or_default().to_owned();
    let listed = items(&table["server_list"]).find_map(|server| {
        let device = items(&server["device"]).find(|device| number(&device["rank_id"]) == Some(rank))?;
        Some((text(&server["server_id"]), number(&device["device_id"])?))
    });
    let (server, device_id) = listed.unwrap_or((String::new(), rank));
    Ok(Device { server, device_id, backend: text(&config["device_target"]), ..Device::default() })
}

fn read(path: &Path) -> Result<Json> {
    let bytes = fs::read(path).doing("read", path)?;
    serde_json::from_slice(&bytes).map_err(|cause| fault(path, None, format!("it is not JSON: {cause}")))
}

fn items(list: &Json) -> impl Iterator<Item = &Json> {
    list.as_array().into_iter().flatten()
}

/// Rank tables usually quote their numbers.
fn number(value: &Json) -> Option<u32> {
    value.as_str().map_or_else(|| value.as_u64()?.try_into().ok(), |text| text.parse().ok())
}
