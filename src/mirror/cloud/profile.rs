//! A profile in `~/.aws`, which `object_store` does not read.

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use ini::{Ini, ParseOption};
use object_store::CredentialProvider;
use object_store::aws::AwsCredential;
use parking_lot::Mutex;

use super::aws::PROFILE;
use super::connect::{Settings, Unusable};

/// Temporary keys run out, and another program may renew them in the file.
const FRESH: Duration = Duration::from_secs(120);
/// A profile with one of these needs a sign-in or a role, which the `aws` command knows how to get.
const INDIRECT: [&str; 4] = ["role_arn", "sso_session", "sso_start_url", "login_session"];

type Fetched = (Instant, Arc<AwsCredential>);

#[derive(Clone)]
pub(super) struct Profile {
    name: String,
    /// Whether the user has named it, so that it must exist.
    pub is_chosen: bool,
    /// The config file, and the credentials file.
    files: [PathBuf; 2],
    keys: Arc<Mutex<Option<Fetched>>>,
}

impl std::fmt::Debug for Profile {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "the profile {} in {} or {}", self.name, self.files[0].display(), self.files[1].display())
    }
}

impl Profile {
    pub fn named_by(settings: &Settings) -> Self {
        let chosen = settings.get("aws_profile").or(settings.get("aws_default_profile"));
        let home = std::env::home_dir().unwrap_or_default();
        let files = [("aws_config_file", "~/.aws/config"), ("aws_shared_credentials_file", "~/.aws/credentials")];
        let files = files.map(|(variable, usual)| {
            let path = settings.get(variable).map_or(usual, String::as_str);
            path.strip_prefix("~/").map_or_else(|| path.into(), |rest| home.join(rest))
        });
        Profile {
            name: chosen.map_or("default", String::as_str).into(),
            is_chosen: chosen.is_some(),
            files,
            keys: Arc::default(),
        }
    }

    /// Its values. Those in the credentials file win.
    pub fn read(&self) -> Result<Settings, Unusable> {
        let (mut values, mut found) = (Settings::new(), false);
        for path in self.files.iter().filter(|path| path.is_file()) {
            let options = ParseOption { enabled_quote: false, enabled_escape: false, ..ParseOption::default() };
            let file = Ini::load_from_file_opt(path, options)
                .map_err(|error| format!("cannot read {}: {error}", path.display()))?;
            for (section, pairs) in &file {
                if section.map(|it| it.strip_prefix("profile ").unwrap_or(it).trim().trim_matches('"'))
                    == Some(&self.name)
                {
                    found = true;
                    values.extend(
                        pairs
                            .iter()
                            .filter(|(_, value)| !value.is_empty())
                            .map(|(name, value)| (name.to_lowercase(), value.into())),
                    );
                }
            }
        }
        if self.is_chosen && !found { Err(format!("cannot find {self:?}; check AWS_PROFILE")) } else { Ok(values) }
    }

    pub fn has_credentials(values: &Settings) -> bool {
        INDIRECT.iter().chain(&["aws_access_key_id", "credential_process"]).any(|name| values.contains_key(*name))
    }

    fn keys(&self) -> Result<Arc<AwsCredential>, Unusable> {
        let mut held = self.keys.lock();
        if let Some((_, keys)) = held.as_ref().filter(|(time, _)| time.elapsed() < FRESH) {
            return Ok(keys.clone());
        }
        let mut values = self.read()?;
        let keys = if INDIRECT.iter().any(|name| values.contains_key(*name)) {
            self.ask(Command::new("aws").args([
                "configure",
                "export-credentials",
                "--format",
                "process",
                "--profile",
                &self.name,
            ]))?
        } else if let Some(key_id) = values.remove("aws_access_key_id") {
            let secret_key = values
                .remove("aws_secret_access_key")
                .ok_or_else(|| format!("{self:?} has no aws_secret_access_key"))?;
            AwsCredential { key_id, secret_key, token: values.remove("aws_session_token") }
        } else {
            let process = values.remove("credential_process").ok_or_else(|| format!("{self:?} has no credentials"))?;
            self.ask(Command::new("sh").args(["-c", &process]))?
        };
        Ok(held.insert((Instant::now(), Arc::new(keys))).1.clone())
    }

    /// What the command prints is never shown, since it holds the keys.
    fn ask(&self, command: &mut Command) -> Result<AwsCredential, Unusable> {
        let fault = |what: String| format!("cannot get the keys of {self:?}: {what}");
        let program = if command.get_program() == "aws" {
            "`aws configure export-credentials`"
        } else {
            "its credential_process"
        };
        let output =
            command.stdin(Stdio::null()).output().map_err(|cause| fault(format!("cannot start {program}: {cause}")))?;
        let json: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap_or_default();
        match ["AccessKeyId", "SecretAccessKey", "SessionToken"].map(|name| json[name].as_str().map(String::from)) {
            [Some(key_id), Some(secret_key), token] if output.status.success() => {
                Ok(AwsCredential { key_id, secret_key, token })
            }
            _ => Err(fault(format!("{program} gave none ({}); run it to see why", output.status))),
        }
    }
}

#[async_trait::async_trait]
impl CredentialProvider for Profile {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        let own = self.clone();
        let keys = tokio::task::spawn_blocking(move || own.keys()).await?;
        keys.map_err(|fault| object_store::Error::Generic { store: PROFILE, source: fault.into() })
    }
}
