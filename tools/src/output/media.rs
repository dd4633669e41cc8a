//! What the command and the viewer say of logged media.

use lastgood::{Media, MediaInfo};

use super::json::{self, Json, json};

/// Each known media type, with its kind and the ending of its files.
const KNOWN: [(&str, &str, &str); 7] = [
    (Media::TEXT, "text", "txt"),
    (Media::PNG, "image", "png"),
    ("image/jpeg", "image", "jpg"),
    ("image/gif", "image", "gif"),
    (Media::WAV, "audio", "wav"),
    (Media::HISTOGRAM, "histogram", "json"),
    (Media::TABLE, "table", "json"),
];

/// A media type's kind and the ending of its files.
pub fn kind(media_type: &str) -> (&'static str, &'static str) {
    KNOWN.iter().find(|it| it.0 == media_type).map_or(("unknown", "bin"), |it| (it.1, it.2))
}

pub fn info_json(it: &MediaInfo) -> Json {
    json!({
        "name": it.name, "step": it.step, "kind": kind(&it.media_type).0, "caption": it.caption, "bytes": it.bytes,
        "time": json::time(it.time),
    })
}

/// Each name with its last value's kind and step, and its number of values.
pub fn names_json(listed: &[MediaInfo]) -> Json {
    let name = |own: &[MediaInfo]| {
        let last = &own[own.len() - 1];
        json!({ "name": last.name, "kind": kind(&last.media_type).0, "count": own.len(), "step": last.step })
    };
    listed.chunk_by(|one, next| one.name == next.name).map(name).collect()
}
