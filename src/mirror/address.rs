//! The URL of a run, or of a folder of runs.

use std::fmt;
use std::path::{Path, PathBuf};

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};

use crate::format::codec::checksum;
use crate::store::{local_path, split_url};
use crate::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Service {
    S3,
    Gcs,
    Azure,
    File,
}

const SCHEMES: [(&str, Service); 4] =
    [("s3", Service::S3), ("gs", Service::Gcs), ("az", Service::Azure), ("file", Service::File)];

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Address {
    pub service: Service,
    /// Empty for `file://`.
    pub bucket: String,
    /// What its objects' keys begin with. It is empty, or ends with a slash.
    pub prefix: String,
}

impl Address {
    /// `None` for a local path.
    pub fn parse(path: &Path) -> Result<Option<Self>> {
        let Some((scheme, rest)) = split_url(path) else { return Ok(None) };
        let known = SCHEMES.iter().find(|(own, _)| scheme.eq_ignore_ascii_case(own));
        let &(scheme, service) = known.ok_or_else(|| Error::UnsupportedUrl { path: path.to_owned() })?;
        let invalid = |fault: &str| Err(Error::Invalid(format!("cannot use {}: {fault}", path.display())));
        let (bucket, path) = match service {
            Service::File if rest.starts_with('/') && !rest.starts_with("//") => {
                return invalid("a folder's URL has three slashes and an absolute path, as in file:///mnt/backup/run");
            }
            Service::File => ("", percent_decode_str(rest).decode_utf8_lossy()),
            _ => {
                let rest = rest.strip_prefix('/').unwrap_or(rest);
                let (bucket, path) = rest.split_once('/').unwrap_or((rest, ""));
                // The URL is not repeated, since it may hold a secret.
                if bucket.contains([':', '@']) || rest.contains('?') {
                    return Err(Error::Invalid(format!(
                        "a URL is written {scheme}://bucket/path, with no host, key or query; set those in the environment"
                    )));
                }
                if bucket.is_empty() || !bucket.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c)) {
                    return invalid(&format!("it must begin with a bucket's name, as in {scheme}://bucket/path"));
                }
                (bucket, path.into())
            }
        };
        let names = || path.split('/').filter(|name| !matches!(*name, "" | "."));
        if names().any(|name| name == ".." || name.contains(char::is_control)) {
            return invalid("its path must not hold `..` or a control character");
        }
        Ok(Some(Address { service, bucket: bucket.into(), prefix: names().flat_map(|name| [name, "/"]).collect() }))
    }

    pub fn required(path: &Path) -> Result<Self> {
        let Some(address) = Self::parse(path)? else {
            return Err(Error::Invalid(format!(
                "{} is not a URL. Write s3://, gs:// or az:// and a bucket, or file://{} for that folder",
                path.display(),
                std::path::absolute(path).unwrap_or_default().display()
            )));
        };
        Ok(address)
    }

    pub fn join(&self, name: &str) -> Self {
        Address { prefix: format!("{}{name}/", self.prefix), ..self.clone() }
    }

    pub fn root(&self) -> Self {
        Address { prefix: String::new(), ..self.clone() }
    }

    /// The folder of a run that is opened by its URL. Buckets of one name may exist on several servers.
    pub fn cache_folder(&self, server: &str) -> Result<PathBuf> {
        let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let caches = || variable("XDG_CACHE_HOME").or_else(|| Some(std::env::home_dir()?.join(".cache")));
        let cache = variable("LASTGOOD_CACHE").or_else(|| Some(caches()?.join("lastgood")));
        let cache = cache.ok_or_else(|| Error::Invalid(format!("set LASTGOOD_CACHE to a folder for {self}")))?;
        let name = self.prefix.rsplit('/').nth(1).unwrap_or(&self.bucket).chars();
        let name: String = name.filter(|c| c.is_ascii_alphanumeric() || "-_".contains(*c)).take(40).collect();
        local_path(&cache.join(format!("{name}-{:016x}", checksum(format!("{server} {self}").as_bytes()))))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const AMBIGUOUS: &AsciiSet = &CONTROLS.add(b'%');
        let scheme = SCHEMES.iter().find(|(_, own)| *own == self.service).map_or("", |(scheme, _)| scheme);
        match (self.service, self.prefix.trim_end_matches('/')) {
            (Service::File, path) => write!(f, "{scheme}:///{}", utf8_percent_encode(path, AMBIGUOUS)),
            (_, "") => write!(f, "{scheme}://{}", self.bucket),
            (_, path) => write!(f, "{scheme}://{}/{path}", self.bucket),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_way_to_write_a_url_gives_one_address() {
        let spellings = [
            ("s3://b/runs/a 1", &["s3://b/runs/a 1/", "S3://b//runs/./a 1", "s3:/b/runs/a 1"][..]),
            ("gs://b", &["gs://b/"]),
            ("file:///mnt/a b%25", &["file:///mnt/a%20b%25/", "file:/mnt/a b%"]),
        ];
        for (clean, others) in spellings {
            for url in others.iter().chain([&clean]) {
                assert_eq!(Address::required(url.as_ref()).unwrap().to_string(), clean);
            }
        }
    }

    #[test]
    fn a_wrong_url_is_refused_without_its_secrets() {
        for url in ["s3://", "s3://a b/c", "s3://b/../c", "file://mnt/a", "s3://id:secret@b/c", "az://b/c?sig=secret"] {
            let error = Address::required(url.as_ref()).unwrap_err();
            assert!(matches!(&error, Error::Invalid(text) if !text.contains("secret")), "{url}: {error}");
        }
    }
}
