//! Several processes.

use fleetwatch::Replicas;
use fleetwatch_testenv::{Match, wait_until_at_rest};

use crate::world::*;

#[tokio::test]
async fn shards_and_standbys_place_add_up_and_clean_up_together() {
    for replicas in [Replicas::shard(), Replicas::leader_elect()] {
        let world = World::new(&["a", "b", "c", "d", "e", "f"]).await;
        let mut all = Vec::new();
        for _ in 0..3 {
            all.push(
                manager(world.base().replicas(replicas.clone()), Default::default())
                    .start()
                    .await
                    .unwrap(),
            );
        }
        for object in [divide(&[]), settings("1"), web(12)] {
            world.apply(object).await;
        }
        pass(60).await;
        assert_eq!(
            [world.copies(WEB).await, world.copies(SETTINGS).await],
            ["a=2 b=2 c=2 d=2 e=2 f=2", "a b c d e f"]
        );
        for (member, _) in world.members.values() {
            member.kubelet().roll_out("shop").await;
        }
        pass(10).await;
        let status = world.get(WEB).await["status"].take();
        assert_eq!(
            [&status["readyReplicas"], &status["observedGeneration"]],
            [12, 1]
        );
        assert!(world.verdict().await.starts_with("In a (2), b (2)"));

        let writes = || {
            world
                .writes()
                .into_iter()
                .filter(|write| !write.contains("/leases"))
                .collect::<Vec<_>>()
        };
        let before = writes();
        drop(all.remove(all.iter().position(|it| it.is_leader()).unwrap()));
        pass(90).await;
        assert_eq!(writes(), before);
        world.delete(WEB).await;
        pass(30).await;
        wait_until_at_rest(&all[0]).await;
        assert_eq!(
            (
                world.copies(WEB).await,
                world.copies(SETTINGS).await,
                world.get_opt(WEB).await
            ),
            (String::new(), String::new(), None)
        );
        assert_eq!(world.members["a"].1.count(Match::delete("deployments")), 1);
    }
}
