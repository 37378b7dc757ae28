//! Whatever is done to a tree, undo brings back every byte, and undoing that brings back the changes.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use scabbard_recovery::{Point, Undo};

use crate::edits::{apply, changes, listing};
use crate::project::Project;

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..Config::with_cases(150) })]

    #[test]
    fn runs_are_undone_to_the_byte_and_so_is_an_undo(tree in changes(), first in changes(), second in changes()) {
        let project = Project::new();
        let root = &project.root;
        let run = |changes| {
            let going = project.begin();
            apply(root, changes);
            going.finish()
        };
        let undo = |run: &str| {
            let undone = project.recovery.undo(run, &Point::Start, &Undo::default()).unwrap();
            assert_eq!(undone.left, []);
            undone.id
        };
        apply(root, &tree);
        let start = listing(root);
        let (first, between) = (run(&first), listing(root));
        undo(&run(&second));
        prop_assert_eq!(&listing(root), &between);
        let undoing = undo(&first);
        prop_assert_eq!(&listing(root), &start);
        undoing.map(|id| undo(&id));
        prop_assert_eq!(&listing(root), &between);
    }
}
