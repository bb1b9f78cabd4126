//! `local` and `sticky`, which never ask the store.

use crate::bench::customer;
use crate::steered::Steered;

#[tokio::test]
async fn local_follows_the_size_of_the_fleet() {
    let (store, nodes) = Steered::with_fleet(&customer("unit: minute, requests_per_unit: 120, strategy: local"), 4);
    let node = &nodes[0];
    assert_eq!(node.admitted_of(15, "customer=a").await, 15);
    node.limiter.replica().fleet().set([("api", 2)]);
    assert_eq!(node.admitted_of(99, "customer=a").await, 30, "half of the share is used, whatever its size");
    node.wait(10.0);
    assert_eq!(node.admitted_of(99, "customer=a").await, 10);
    assert_eq!(node.reply("customer=a").await, (false, 0, 1));
    assert_eq!(store.lock().calls, 0);
}

#[tokio::test]
async fn a_limit_smaller_than_the_fleet_still_admits() {
    let (_store, nodes) = Steered::with_fleet(&customer("unit: minute, requests_per_unit: 3, strategy: local"), 12);
    assert_eq!(nodes[0].admitted_of(5, "customer=a").await, 1);
    assert_eq!(nodes[0].reply("customer=a").await, (false, 0, 240));
}

#[tokio::test]
async fn sticky_enforces_the_whole_limit_on_each_replica() {
    let (store, nodes) = Steered::with_fleet(&customer("unit: minute, requests_per_unit: 12, strategy: sticky"), 4);
    assert_eq!(nodes[0].admitted_of(20, "customer=a").await, 12);
    assert_eq!(store.lock().calls, 0);
}
