//! Puts a failed request into words. Only a reply's code and message are shown, since the rest can repeat a secret.

use std::time::Duration;

use crate::Error;
use crate::mirror::address::{Address, Service};

pub(super) enum Failure {
    Store(object_store::Error),
    Silent(Duration),
    Other(String),
}

/// What a server answered. `object_store` gives it only as text.
pub(super) struct Reply {
    pub status: Option<u16>,
    code: String,
    message: String,
    /// The innermost cause.
    text: String,
}

fn causes(error: &object_store::Error) -> impl Iterator<Item = &(dyn std::error::Error + 'static)> {
    std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source())
}

impl Reply {
    pub fn of(error: &object_store::Error) -> Self {
        let text = causes(error).last().map(ToString::to_string).unwrap_or_default();
        let status = text.split_once("non-2xx status code: ").and_then(|(_, rest)| rest.get(..3)?.parse().ok());
        let element = |name: &str| {
            let inner = text.split_once(&format!("<{name}>")).and_then(|(_, rest)| rest.split(['<', '\n']).next());
            inner.unwrap_or_default().chars().filter(|c| !c.is_control()).take(300).collect()
        };
        Reply { status, code: element("Code"), message: element("Message"), text }
    }

    pub fn is_no_such_object(&self, error: &object_store::Error) -> bool {
        matches!(error, object_store::Error::NotFound { .. }) && !self.is_no_such_bucket()
    }

    /// Whether a range began at or after the end of its object.
    pub fn is_past_the_end(&self) -> bool {
        self.status == Some(416) || self.text.starts_with("Wanted range starting at")
    }

    fn is_no_such_bucket(&self) -> bool {
        ["NoSuchBucket", "ContainerNotFound"].contains(&self.code.as_str())
    }
}

impl Failure {
    pub fn explain(self, address: &Address, server: &str, action: &str) -> Error {
        let (detail, refused) = match self {
            Failure::Store(error) => explain(&error, address, server, action),
            Failure::Silent(time) => {
                (format!("{server} has not answered for {} s; check the network", time.as_secs()), false)
            }
            Failure::Other(cause) => (cause, true),
        };
        Error::Mirror { url: address.to_string(), detail, refused }
    }
}

fn explain(error: &object_store::Error, address: &Address, server: &str, action: &str) -> (String, bool) {
    use std::io::ErrorKind::*;
    let reply = Reply::of(error);
    let Reply { code, message, text, .. } = &reply;
    if address.service == Service::File {
        let kind = causes(error).find_map(|cause| cause.downcast_ref::<std::io::Error>()).map(std::io::Error::kind);
        let refused = matches!(kind, Some(PermissionDenied | ReadOnlyFilesystem | NotADirectory | Unsupported));
        return (format!("cannot {action} its folder: {text}"), refused);
    }
    let said =
        [code, message].into_iter().filter(|it| !it.is_empty()).fold(String::new(), |all, it| format!("{all}, {it}"));
    match reply.status {
        Some(status) if reply.is_no_such_bucket() || (status == 404 && action == "list") => {
            (format!("{server} has no bucket {}; create it, or check its name", address.bucket), true)
        }
        Some(status @ (401 | 403)) => {
            let advice = format!("check the credentials, and that they may {action} it");
            (format!("{server} has denied access ({status}{said}); {advice}"), true)
        }
        Some(status) => {
            let passes = matches!(status, 408 | 409 | 429 | 500 | 502..) || code == "RequestTimeout";
            (format!("cannot {action} it: {server} has answered {status}{said}"), !passes)
        }
        None if text.contains("redirect without LOCATION") => {
            ("the bucket is in another region; set AWS_REGION to it".into(), true)
        }
        None => {
            // A signed URL's query is a secret.
            let cause = text.split('?').next().unwrap_or_default();
            (format!("cannot {action} it at {server}: {cause}; check the network and the endpoint"), false)
        }
    }
}
