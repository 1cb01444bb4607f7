//! Which image a service runs.

use covey_compose::Error;
use covey_shared::names::ServiceName;

use crate::ImageRequest;
use crate::model::Key;

pub fn read(service: &ServiceName, key: &Key) -> Result<ImageRequest, Error> {
    let (image, build) = (key.at("image"), key.at("build"));
    let name = match image.text() {
        Some(name) if name.split(['/', ':', '@']).any(str::is_empty) && !name.starts_with('[') => {
            let help = "set the variable that should fill it, in the environment or in .env";
            return Err(image.refuse(format_args!("is {name:?}, which has an empty part"), help));
        }
        Some(name) => name.to_owned(),
        None if build.is_set() => format!("{}-{service}", key.project().name).to_lowercase(),
        None => return Err(key.refuse("has no image", "give it `image` or `build`")),
    };
    // The build reads these on the operator's machine; they do not travel.
    for secret in build.at("secrets").items() {
        key.root().at("secrets").at(secret.at("source").text().unwrap_or_default()).take();
    }
    Ok(ImageRequest {
        name,
        platform: key.at("platform").text().map(Into::into),
        pull_policy: key.at("pull_policy").text().map(Into::into),
        build: build.is_set().then(|| build.take()),
    })
}
