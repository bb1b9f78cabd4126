//! What the variables and the defaults do to an answer.

use serde_json::json;
use spillway::wire::rate_limit_response::Code;
use spillway::wire::{RateLimitRequest, RateLimitResponse, struct_to_json};

use crate::support::{Redis, Reply, repository_text, request};
use crate::{DropIn, LIMITS};

const SEVERAL: &str = "domain: api
descriptors:
  - {key: wide, rate_limit: {unit: year, requests_per_unit: 10}, metadata: {to: {zone: a}, tier: gold}}
  - {key: narrow, rate_limit: {unit: year, requests_per_unit: 1}, metadata: {to: {pool: b}, tier: free}}
  - {key: trial, rate_limit: {unit: year, requests_per_unit: 0}, shadow_mode: true}
";

fn headers(reply: &RateLimitResponse) -> Vec<String> {
    reply.response_headers_to_add.iter().map(|header| format!("{}: {}", header.key, header.value)).collect()
}

#[tokio::test]
async fn headers_describe_the_limit_that_refused_or_has_least_left() {
    let redis = Redis::start().await;
    let service = DropIn::start(SEVERAL, &redis, "LIMIT_RESPONSE_HEADERS_ENABLED=true LIMIT_RESET_HEADER=X-Wait").await;
    let client = service.client().await;
    for (descriptors, admitted, limit, left) in [
        ("wide=a", true, 10, 9),
        ("wide=a + narrow=a", true, 1, 0),
        ("trial=a + narrow=a + wide=a", false, 1, 0),
        ("wide=a + trial=a", true, 0, 0),
    ] {
        let reply = client.call("api", descriptors).await;
        let shown = reply.statuses.iter().find(|it| it.current_limit.as_ref().unwrap().requests_per_unit == limit);
        let wait = shown.unwrap().duration_until_reset.unwrap().seconds;
        let expected =
            [format!("ratelimit-limit: {limit}"), format!("ratelimit-remaining: {left}"), format!("x-wait: {wait}")];
        assert_eq!((reply.admitted(), headers(&reply)), (admitted, expected.into()), "{descriptors}");
        assert!(wait > 0, "{descriptors}");
    }
    assert!(headers(&client.call("api", "unknown=a").await).is_empty());
}

#[tokio::test]
async fn metadata_has_the_request_and_the_rules_that_had_room() {
    let redis = Redis::start().await;
    let service = DropIn::start(SEVERAL, &redis, "RESPONSE_DYNAMIC_METADATA=true QUOTA_MODE=true").await;
    let (client, mut call) =
        (service.client().await, RateLimitRequest { hits_addend: 1, ..request("api", "narrow=a + wide=b") });
    call.descriptors[1].hits_addend = Some(2);
    let expected = |metadata| {
        let descriptors = json!([{"entries": ["narrow=a"]}, {"entries": ["wide=b"], "hitsAddend": 2.0}]);
        json!({"domain": "api", "hitsAddend": 1.0, "descriptors": descriptors, "metadata": metadata})
    };
    for metadata in
        [json!({"to": {"zone": "a", "pool": "b"}, "tier": "free"}), json!({"to": {"zone": "a"}, "tier": "gold"})]
    {
        let reply = client.send(call.clone()).await;
        assert!(reply.admitted(), "one quota has room");
        assert_eq!(struct_to_json(&reply.dynamic_metadata.unwrap()), expected(metadata));
    }
}

#[tokio::test]
async fn global_shadow_mode_admits_and_keeps_the_status() {
    let redis = Redis::start().await;
    let service = DropIn::start(LIMITS, &redis, "SHADOW_MODE=true").await;
    let client = service.client().await;
    assert_eq!(client.admitted_of(3, "api", "customer=a").await, 3);
    let reply = client.call("api", "customer=a").await;
    assert_eq!((reply.overall_code(), reply.statuses[0].code()), (Code::Ok, Code::OverLimit));
    assert_eq!(reply.metadata("reason").unwrap(), "shadow_over_limit");
    assert!(service.page("/stats").await.contains("ratelimit.service.global_shadow_mode: 2\n"));
}

#[tokio::test]
async fn a_cost_that_does_not_fit_uses_up_the_window_unless_told_not_to() {
    let redis = Redis::start().await;
    for (stop, admitted_afterwards) in [(false, 0), (true, 2)] {
        let variables = format!("STOP_CACHE_KEY_INCREMENT_WHEN_OVERLIMIT={stop} CACHE_KEY_PREFIX={stop}");
        let service = DropIn::start(LIMITS, &redis, &variables).await;
        let client = service.client().await;
        assert!(!client.send(RateLimitRequest { hits_addend: 3, ..request("api", "customer=a") }).await.admitted());
        assert_eq!(client.admitted_of(3, "api", "customer=a").await, admitted_afterwards);
    }
}

#[tokio::test]
async fn the_keys_on_the_migration_page_work_and_outlast_redis() {
    let page = repository_text("docs/migration.md");
    let limits = crate::support::examples(&page, "yaml")[0];
    let mut redis = Redis::start().await;
    let service = DropIn::start(limits, &redis, "").await;
    let client = service.client().await;
    assert_eq!(client.call("api", "customer=a").await.remaining(), [199]);
    redis.process.kill();
    assert_eq!(client.call("api", "customer=b").await.metadata("failure_mode").unwrap(), "backstop");
}
