//! S3's settings, from the environment and from a profile, in the order in which AWS's own tools take them.

use std::sync::Arc;

use object_store::ClientOptions;
use object_store::aws::{AmazonS3Builder, resolve_bucket_region};

use super::connect::{Settings, Unusable, configured, retries, variables};
use super::profile::Profile;
use super::{SILENCE, runtime};
use crate::Result;

/// The first that is set counts.
pub(super) const ENDPOINTS: [&str; 3] = ["aws_endpoint_url_s3", "aws_endpoint_url", "aws_endpoint"];
/// The settings that name another source of credentials than the instance's metadata service.
const SOURCES: [&str; 5] = [
    "aws_access_key_id",
    "aws_web_identity_token_file",
    "aws_container_credentials_relative_uri",
    "aws_container_credentials_full_uri",
    "aws_skip_signature",
];
/// The setting that says that the profile has the credentials, and the name that its failures go by.
pub(super) const PROFILE: &str = "profile";

pub(super) fn settings() -> Result<Settings, Unusable> {
    let mut settings = variables("AWS_");
    let profile = Profile::named_by(&settings);
    let values = profile.read()?;
    let region = settings.remove("aws_default_region").or_else(|| values.get("region").cloned());
    let endpoint = values.get("endpoint_url").filter(|_| ENDPOINTS.iter().all(|name| !settings.contains_key(*name)));
    let metadata = settings.get("aws_ec2_metadata_service_endpoint").map(|url| url.trim_end_matches('/').to_owned());
    for (name, value) in
        [("aws_region", region), ("aws_endpoint_url", endpoint.cloned()), ("aws_metadata_endpoint", metadata)]
    {
        value.into_iter().for_each(|value| _ = settings.entry(name.into()).or_insert(value));
    }
    let has = |names: &[&str]| names.iter().any(|name| settings.contains_key(*name));
    if !has(&SOURCES[..1]) && Profile::has_credentials(&values) && (profile.is_chosen || !has(&SOURCES[1..2])) {
        // With its values, so that a profile which has been edited gets a new client.
        settings.insert(PROFILE.into(), format!("{profile:?} {values:?}"));
    } else if !has(&SOURCES)
        && settings.get("aws_ec2_metadata_disabled").is_some_and(|it| it.eq_ignore_ascii_case("true"))
    {
        return Err("no credentials were found; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE".into());
    }
    Ok(settings)
}

pub(super) fn builder(bucket: &str, settings: &Settings, is_amazon: bool) -> Result<AmazonS3Builder> {
    let builder = configured(AmazonS3Builder::new(), settings, |it, key, value| it.with_config(key, value));
    let mut builder = builder.with_bucket_name(bucket).with_retry(retries());
    if settings.contains_key(PROFILE) {
        builder = builder.with_credentials(Arc::new(Profile::named_by(settings)));
    }
    // `object_store` does not follow a redirect to the bucket's region, as AWS's tools do.
    if is_amazon && !settings.contains_key("aws_region") {
        let bucket = bucket.to_owned();
        if let Ok(region) =
            runtime::run(SILENCE / 2, |_| async move { resolve_bucket_region(&bucket, &ClientOptions::new()).await })?
        {
            builder = builder.with_region(region);
        }
    }
    Ok(builder)
}
