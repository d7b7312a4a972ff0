//! H16: a secret goes with its ticket, though no handshake comes to make room.

use crate::harness::*;

#[tokio::test(start_paused = true)]
async fn h16_an_idle_server_erases_a_secret_when_its_ticket_expires() {
    let world = World::new();
    let config = world.server().build().unwrap();
    echo(Endpoint::server_on(config.clone(), world.network.server_socket()).unwrap());
    leave(world.connect(world.client_config()).await.unwrap()).await;
    let held_and_expired = || config.store_stats().map(|stats| (stats.held, stats.expired));

    sleep(Duration::from_secs(24 * 3600 - 60)).await;
    assert_eq!(held_and_expired(), Some((2, 0)));
    sleep(Duration::from_secs(180)).await;
    assert_eq!(held_and_expired(), Some((0, 2)));
}
