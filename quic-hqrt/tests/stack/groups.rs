//! Each post-quantum group of H1, through full and resumed handshakes.

use crate::harness::*;

#[tokio::test(start_paused = true)]
async fn a_hybrid_group_gives_compact_hellos_and_rekeys_with_itself() {
    for group in ["X25519MLKEM768", "SecP256r1MLKEM768", "SecP384r1MLKEM1024"] {
        let (world, groups) = (World::new(), format!("{group}:X25519"));
        world.serve(world.server().groups(&groups).policy(Policy::Require).compact_hops(1));
        let mut seen = Vec::new();
        for _ in 0..3 {
            let client = world.client_with(|config| config.groups(&groups));
            let handshake = world.fetch_with(&client, get_request("/bytes/1000")).await.handshake;
            seen.push((handshake.group.to_string(), handshake.hqrt, handshake.early_data));
        }
        let expected = [
            (group.into(), Some(Mode::Kem), EarlyData::NotOffered),
            ("X25519".into(), Some(Mode::Inherit), EarlyData::Accepted),
            (group.into(), Some(Mode::Kem), EarlyData::Accepted),
        ];
        assert_eq!(seen, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_kem_alone_gives_post_quantum_early_data_without_hqrt() {
    for group in ["MLKEM512", "MLKEM768", "MLKEM1024"] {
        let world = World::new();
        world.serve(world.server().groups(group).policy(Policy::RequirePq));
        for (origin, early_data) in
            [(None, EarlyData::NotOffered), (Some(Origin::Pq), EarlyData::Accepted)]
        {
            let client = world.client_with(|config| config.groups(group));
            let handshake = world.fetch_with(&client, get_request("/bytes/1000")).await.handshake;
            assert_eq!((handshake.group.to_string(), handshake.hqrt), (group.into(), None));
            assert_eq!((handshake.ticket_origin, handshake.early_data), (origin, early_data));
        }
        assert!(world.server().groups(group).policy(Policy::Require).build().is_err());
    }
}
