//! xDS resources into rules, by way of the shape of a limit file, so that both get the same checks.

use prost::Message;
use prost_types::Any;
use serde_json::{Value, json};

use super::{Defaults, Problems, Rules, Source};
use crate::text::{clip, printable};
use crate::wire::rate_limit_config::{Descriptor, Policy};
use crate::wire::{RateLimitConfig, struct_to_json};

pub const TYPE_URL: &str = "type.googleapis.com/ratelimit.config.ratelimit.v3.RateLimitConfig";

/// One bad resource fails them all.
pub fn load(resources: &[Any], defaults: &Defaults) -> Result<Rules, Problems> {
    let (mut files, mut problems) = (Vec::new(), Problems::default());
    for (resource, number) in resources.iter().zip(1..) {
        let unnamed = format!("resource {number}");
        match decode(resource) {
            Ok(RateLimitConfig { name, domain, descriptors }) => {
                let file = json!({ "domain": domain, "descriptors": list(&descriptors) });
                files.push((if name.is_empty() { unnamed } else { name }, file));
            }
            Err(reason) => problems.file_error(&Source::new(&unnamed, ""), reason),
        }
    }
    if problems.errors() > 0 {
        return Err(problems);
    }
    Rules::from_values(files.iter().map(|(name, file)| (&**name, file)), defaults)
}

fn decode(resource: &Any) -> Result<RateLimitConfig, String> {
    if resource.type_url != TYPE_URL {
        return Err(format!("its type is `{}`, not RateLimitConfig", printable(&clip(&resource.type_url, 200))));
    }
    RateLimitConfig::decode(&*resource.value).map_err(|error| error.to_string())
}

fn list(descriptors: &[Descriptor]) -> Value {
    let descriptor = |descriptor: &Descriptor| {
        written([
            ("key", Some(descriptor.key.as_str().into())),
            ("value", set(&descriptor.value)),
            ("rate_limit", descriptor.rate_limit.as_ref().map(limit)),
            ("descriptors", (!descriptor.descriptors.is_empty()).then(|| list(&descriptor.descriptors))),
            ("shadow_mode", set(&descriptor.shadow_mode)),
            ("detailed_metric", set(&descriptor.detailed_metric)),
            ("quota_mode", set(&descriptor.quota_mode)),
            ("metadata", descriptor.metadata.as_ref().map(struct_to_json)),
        ])
    };
    descriptors.iter().map(descriptor).collect()
}

fn limit(policy: &Policy) -> Value {
    let replaces = policy.replaces.iter().map(|replaced| json!({ "name": replaced.name })).collect();
    written([
        ("unit", (policy.unit != 0).then(|| policy.unit().as_str_name().into())),
        ("requests_per_unit", (!policy.unlimited).then(|| policy.requests_per_unit.into())),
        ("unlimited", set(&policy.unlimited)),
        ("name", set(&policy.name)),
        ("replaces", set::<Vec<Value>>(&replaces)),
    ])
}

/// Protobuf cannot tell a field that was left out from one at its default.
fn set<T: Clone + Default + PartialEq + Into<Value>>(field: &T) -> Option<Value> {
    (*field != T::default()).then(|| field.clone().into())
}

fn written<const N: usize>(fields: [(&str, Option<Value>); N]) -> Value {
    fields.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
}
