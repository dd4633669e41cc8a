//! The page's files, as `build.rs` bundled them.

use anyhow::{Result, anyhow};
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};

type Files = &'static [(&'static str, &'static [u8])];

/// The files, or why they could not be built.
const BUILT: Result<Files, &str> = include!(concat!(env!("OUT_DIR"), "/page.rs"));

pub struct Page(Files);

impl Page {
    pub fn embedded() -> Result<Self> {
        BUILT.map(Page).map_err(|reason| {
            anyhow!(
                "this lastgood was built without the viewer's page, because {reason}. \
                 Build or install it again on a machine that has Node.js and npm, and can reach an npm registry"
            )
        })
    }

    pub fn file(&self, path: &str) -> Option<Response> {
        let wanted = if path == "/" { "index.html" } else { path.strip_prefix('/')? };
        let (name, bytes) = self.0.iter().find(|(name, _)| *name == wanted)?;
        let kind = match name.rsplit_once('.')?.1 {
            "html" => "text/html; charset=utf-8",
            "js" => "text/javascript; charset=utf-8",
            "css" => "text/css; charset=utf-8",
            "svg" => "image/svg+xml",
            _ => return None,
        };
        Some(([(CONTENT_TYPE, kind)], *bytes).into_response())
    }
}
