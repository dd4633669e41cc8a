//! Makes a client for a bucket, from the settings that each cloud's own tools use.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::local::LocalFileSystem;
use object_store::{BackoffConfig, CredentialProvider, ObjectStore, RetryConfig};
use parking_lot::Mutex;

use super::failure::Failure;
use super::{SILENCE, aws, runtime};
use crate::mirror::address::{Address, Service};
use crate::store::{PerProcess, RunDir};
use crate::{Error, Result};

pub(super) struct Connection {
    pub store: Arc<dyn ObjectStore>,
    /// Its endpoint, or the name of its cloud.
    pub server: String,
}

/// `object_store`'s names for a client's settings, with their values.
pub(super) type Settings = BTreeMap<String, String>;

/// Why there can be no client.
pub(super) type Unusable = String;

/// The mirror has deadlines and retries of its own, and `open` must fail within seconds.
pub(super) fn retries() -> RetryConfig {
    RetryConfig { backoff: BackoffConfig::default(), max_retries: 3, retry_timeout: Duration::from_secs(4) }
}

/// Clients are kept for the life of the process, since one takes long to make. There is one for each set of settings.
pub(super) fn connect(address: &Address) -> Result<&'static Connection> {
    type Made = BTreeMap<(String, Settings), &'static Connection>;
    static MADE: PerProcess<Mutex<Made>> = PerProcess([const { Mutex::new(BTreeMap::new()) }; _]);
    let refusal = |detail| Error::Mirror { url: address.to_string(), detail, refused: true };
    let settings = match address.service {
        Service::S3 => aws::settings().map_err(refusal)?,
        Service::Gcs => variables("GOOGLE_"),
        Service::Azure => azure_settings(),
        Service::File if std::path::Path::new("/").join(&address.prefix).join(RunDir::FORMAT).exists() => {
            return Err(refusal("it is a run's own folder, and not a mirror; give its path without file://".into()));
        }
        Service::File => Settings::new(),
    };
    let key = (address.root().to_string(), settings);
    if let Some(connection) = MADE.get().lock().get(&key) {
        return Ok(connection);
    }
    // It fails if the program has chosen a provider already, which then serves.
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, which no object store requires")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let connection = make(address, key.1.clone())?.map_err(refusal)?;
    Ok(MADE.get().lock().entry(key).or_insert_with(|| Box::leak(Box::new(connection))))
}

/// The outer error is an interrupt.
fn make(address: &Address, mut settings: Settings) -> Result<Result<Connection, Unusable>> {
    let (cloud, endpoints): (_, &[_]) = match address.service {
        Service::S3 => ("Amazon S3", &aws::ENDPOINTS),
        Service::Gcs => ("Google Cloud Storage", &["google_base_url"]),
        Service::Azure => ("Azure Storage", &["azure_storage_endpoint", "azure_endpoint"]),
        Service::File => {
            return Ok(Ok(Connection {
                store: Arc::new(LocalFileSystem::new().with_fsync(true)),
                server: "file".into(),
            }));
        }
    };
    let endpoint = endpoints.iter().find_map(|name| settings.get(*name).cloned());
    let parsed =
        endpoint.as_deref().map(reqwest::Url::parse).map(|url| url.ok().filter(|it| it.scheme().starts_with("http")));
    let server = match parsed {
        Some(Some(url)) => url.origin().ascii_serialization(),
        Some(None) => return Ok(Err("the endpoint must be a URL that begins with http:// or https://".into())),
        None => settings
            .get("azure_storage_account_name")
            .map_or(cloud.into(), |account| format!("{cloud} account {account}")),
    };
    let own = [
        ("allow_http", if server.starts_with("http:") { "true" } else { "false" }),
        // TLS guards the bytes already, so a SHA-256 of each part would only take the trainer's CPU.
        ("unsigned_payload", if server.starts_with("http:") { "false" } else { "true" }),
        ("connect_timeout", "3s"),
        ("timeout", "1h"),
    ];
    own.into_iter().for_each(|(name, value)| _ = settings.entry(name.into()).or_insert(value.into()));
    macro_rules! checked {
        ($built:expr, $advice:expr) => {
            match $built {
                Ok(store) if is_anonymous(&settings) => Ok(Arc::new(store) as Arc<dyn ObjectStore>),
                Ok(store) => check_credentials(store.credentials().clone(), $advice)?.map(|()| Arc::new(store) as _),
                Err(error) => Err(format!("its settings are wrong: {error}; {}", $advice)),
            }
        };
    }
    let store = match address.service {
        Service::Gcs => checked!(
            configured(GoogleCloudStorageBuilder::new(), &settings, |it, key, value| it.with_config(key, value))
                .with_bucket_name(&address.bucket)
                .with_retry(retries())
                .build(),
            "set GOOGLE_APPLICATION_CREDENTIALS, or run `gcloud auth application-default login`"
        ),
        Service::Azure => checked!(
            configured(MicrosoftAzureBuilder::new(), &settings, |it, key, value| it.with_config(key, value))
                .with_container_name(&address.bucket)
                .with_retry(retries())
                .build(),
            "set AZURE_STORAGE_CONNECTION_STRING, or AZURE_STORAGE_ACCOUNT and AZURE_STORAGE_KEY"
        ),
        _ => checked!(
            aws::builder(&address.bucket, &settings, endpoint.is_none())?.build(),
            "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE"
        ),
    };
    Ok(store.map(|store| Connection { store, server }))
}

/// Gives a builder the settings that it knows. Those without a prefix are our defaults, so the user's come after them.
pub(super) fn configured<B, K: std::str::FromStr>(builder: B, settings: &Settings, set: fn(B, K, &str) -> B) -> B {
    let is_users = |name: &str| ["aws_", "azure_", "google_"].iter().any(|prefix| name.starts_with(prefix));
    let (users, defaults): (Vec<_>, Vec<_>) = settings.iter().partition(|(name, _)| is_users(name));
    let known = defaults.into_iter().chain(users).filter_map(|(name, value)| Some((name.parse().ok()?, value)));
    known.fold(builder, |builder, (key, value)| set(builder, key, value))
}

fn is_anonymous(settings: &Settings) -> bool {
    settings.iter().any(|(name, value)| name.ends_with("_skip_signature") && value.eq_ignore_ascii_case("true"))
}

/// Asks for the credentials now, so that their absence is not taken for a failure of the bucket.
fn check_credentials<C: 'static>(
    provider: Arc<dyn CredentialProvider<Credential = C>>,
    advice: &str,
) -> Result<Result<(), Unusable>> {
    let outcome = runtime::run(SILENCE, |_| async move { provider.get_credential().await.map(drop) })?;
    Ok(outcome.map_err(|failure| match failure {
        Failure::Store(object_store::Error::Generic { store: aws::PROFILE, source }) => source.to_string(),
        _ => format!("no credentials were found; {advice}"),
    }))
}

/// The environment's variables with a prefix that are not empty, in lower case.
pub(super) fn variables(prefix: &str) -> Settings {
    let all =
        std::env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
    let set = all.filter(|(name, value)| name.starts_with(prefix) && !value.trim().is_empty());
    set.map(|(name, value)| (name.to_ascii_lowercase(), value.trim().into())).collect()
}

/// `object_store` has other names for what the `az` command reads.
fn azure_settings() -> Settings {
    const NAMES: [(&str, &str, &str); 4] = [
        ("azure_storage_account_name", "azure_storage_account", "AccountName"),
        ("azure_storage_account_key", "azure_storage_key", "AccountKey"),
        ("azure_storage_sas_key", "azure_storage_sas_token", "SharedAccessSignature"),
        ("azure_storage_endpoint", "azure_storage_service_endpoint", "BlobEndpoint"),
    ];
    let mut settings = variables("AZURE_");
    settings.extend(variables("IDENTITY_ENDPOINT"));
    let string = settings.remove("azure_storage_connection_string").unwrap_or_default();
    for (own, variable, field) in NAMES {
        let in_string = string
            .split(';')
            .filter_map(|pair| pair.split_once('='))
            .find(|(name, _)| name.eq_ignore_ascii_case(field));
        if let Some(value) = in_string.map(|(_, value)| value.to_owned()).or_else(|| settings.remove(variable)) {
            settings.entry(own.into()).or_insert(value);
        }
    }
    settings
}
