//! Expected statuses are from `HeapTupleSatisfiesVacuumHorizon` and `HeapTupleSatisfiesMVCC` (heapam_visibility.c) of
//! PostgreSQL 18. `Aborted` is HEAPTUPLE_DEAD there, and `DeletedByCurrentXact` is HEAPTUPLE_DELETE_IN_PROGRESS.

use common::error::Result;
use common::ids::{MultiXactId, Xid};
use common::rng::Random;

use crate::heap::HeapTuple;
use crate::test_support::{TupleHeader, build_tuple};
use crate::visibility::TupleStatus::{self, *};
use crate::visibility::{VisibilityChecker, XidStatus, XidStatusProvider};

// From htup_details.h, independently of the constants under test.
const KEY_SHARE_LOCK: u16 = 0x0010;
const EXCLUSIVE_LOCK: u16 = 0x0040;
const LOCK_ONLY: u16 = 0x0080;
const XMIN_COMMITTED: u16 = 0x0100;
const XMIN_INVALID: u16 = 0x0200;
const XMIN_FROZEN: u16 = 0x0300;
const XMAX_COMMITTED: u16 = 0x0400;
const XMAX_INVALID: u16 = 0x0800;
const IS_MULTI: u16 = 0x1000;
const MOVED_OFF: u16 = 0x4000;
const MOVED_IN: u16 = 0x8000;

const OLD: u32 = 99;
const HORIZON: u32 = 100;
const RECENT: u32 = 101;
const ABORTED: u32 = 102;
const RUNNING: u32 = 103;
const CURRENT: u32 = 104;
const AFTER_SNAPSHOT: u32 = 105;
/// The updater of multixact `MULTI + xid` is `xid`.
const MULTI: u32 = 1000;
/// Looking up this XID or multixact fails the test, as it would fail after the commit log's truncation.
const TRUNCATED: u32 = 50;

struct MockTransactions;

impl XidStatusProvider for MockTransactions {
    fn get_xid_status(&mut self, xid: Xid) -> Result<XidStatus> {
        Ok(match xid.0 {
            TRUNCATED => panic!("looked up truncated XID {xid}"),
            0 | ABORTED => XidStatus::Aborted,
            RUNNING => XidStatus::InProgress,
            CURRENT => XidStatus::Current,
            _ => XidStatus::Committed,
        })
    }

    fn get_update_xid(&mut self, multixact: MultiXactId) -> Xid {
        Xid(multixact.0.checked_sub(MULTI).expect("looked up a truncated multixact"))
    }

    fn is_after_snapshot(&mut self, xid: Xid) -> bool {
        xid.0 == AFTER_SNAPSHOT
    }
}

fn create_checker(horizon: u32) -> VisibilityChecker<MockTransactions> {
    VisibilityChecker { transactions: MockTransactions, xmin_horizon: Xid(horizon) }
}

fn create_header(xmin: u32, xmax: u32, infomask: u16) -> TupleHeader {
    TupleHeader { xmin, xmax, infomask, ..TupleHeader::default() }
}

fn get_status_at(horizon: u32, header: TupleHeader) -> TupleStatus {
    create_checker(horizon).get_status(HeapTuple::new(&build_tuple(header, &[])).unwrap()).unwrap()
}

fn get_status(xmin: u32, xmax: u32, infomask: u16) -> TupleStatus {
    get_status_at(HORIZON, create_header(xmin, xmax, infomask))
}

fn get_snapshot_status(xmin: u32, xmax: u32, infomask: u16) -> TupleStatus {
    let tuple = build_tuple(create_header(xmin, xmax, infomask), &[]);
    create_checker(HORIZON).get_status_in_snapshot(HeapTuple::new(&tuple).unwrap()).unwrap()
}

#[test]
fn xmin_without_hint_bits_is_looked_up() {
    assert_eq!(get_status(OLD, 0, XMAX_INVALID), Live);
    assert_eq!(get_status(ABORTED, 0, XMAX_INVALID), Aborted);
    assert_eq!(get_status(RUNNING, 0, XMAX_INVALID), InsertInProgress);
    assert_eq!(get_status(RUNNING, RUNNING, 0), InsertInProgress);
    // heap_abort_speculative (heapam.c) sets xmin to 0.
    assert_eq!(get_status(0, 0, 0), Aborted);
}

#[test]
fn hint_bits_prevent_lookups() {
    assert_eq!(get_status(TRUNCATED, TRUNCATED, XMIN_COMMITTED | XMAX_INVALID), Live);
    assert_eq!(get_status(TRUNCATED, TRUNCATED, XMIN_INVALID), Aborted);
    assert_eq!(get_status(TRUNCATED, TRUNCATED, XMIN_COMMITTED | XMAX_COMMITTED), Dead);
    assert_eq!(get_status(OLD, TRUNCATED, XMAX_INVALID), Live);
}

#[test]
fn frozen_xmin_is_committed() {
    assert_eq!(get_status(TRUNCATED, 0, XMIN_FROZEN | XMAX_INVALID), Live);
    assert_eq!(get_status(TRUNCATED, ABORTED, XMIN_FROZEN), Live);
    assert_eq!(get_status(TRUNCATED, RECENT, XMIN_FROZEN), RecentlyDead);
}

#[test]
fn insert_by_current_transaction_is_in_progress_until_it_deletes() {
    assert_eq!(get_status(CURRENT, 0, XMAX_INVALID), InsertInProgress);
    assert_eq!(get_status(CURRENT, CURRENT, LOCK_ONLY | EXCLUSIVE_LOCK), InsertInProgress);
    assert_eq!(get_status(CURRENT, ABORTED, 0), InsertInProgress);
    assert_eq!(get_status(CURRENT, MULTI + ABORTED, IS_MULTI), InsertInProgress);
    assert_eq!(get_status(CURRENT, CURRENT, 0), DeletedByCurrentXact);
    assert_eq!(get_status(CURRENT, MULTI + CURRENT, IS_MULTI), DeletedByCurrentXact);
}

#[test]
fn deleter_determines_status_with_or_without_multixact() {
    for (deleter, expected) in [
        (ABORTED, Live),
        (RUNNING, DeleteInProgress),
        (CURRENT, DeletedByCurrentXact),
        (RECENT, RecentlyDead),
        (HORIZON, RecentlyDead),
        (OLD, Dead),
    ] {
        assert_eq!(get_status(OLD, deleter, 0), expected, "xmax {deleter}");
        // A multixact has lock bits for its strongest member, even if that is an update.
        for infomask in [IS_MULTI, IS_MULTI | EXCLUSIVE_LOCK] {
            assert_eq!(get_status(OLD, MULTI + deleter, infomask), expected, "updater {deleter}");
        }
    }
    assert_eq!(get_status(OLD, RECENT, XMAX_COMMITTED), RecentlyDead);
    // HEAP_XMAX_IS_MULTI is tested before HEAP_XMAX_COMMITTED.
    assert_eq!(get_status(OLD, MULTI + ABORTED, IS_MULTI | XMAX_COMMITTED), Live);
}

#[test]
fn lock_only_xmax_leaves_tuple_live() {
    for infomask in [
        LOCK_ONLY | KEY_SHARE_LOCK,
        LOCK_ONLY | EXCLUSIVE_LOCK,
        LOCK_ONLY | EXCLUSIVE_LOCK | XMAX_COMMITTED,
        LOCK_ONLY | KEY_SHARE_LOCK | IS_MULTI,
        // Locks from before 9.3: HEAP_LOCKED_UPGRADED and HEAP_XMAX_IS_LOCKED_ONLY (htup_details.h).
        LOCK_ONLY | IS_MULTI,
        EXCLUSIVE_LOCK,
    ] {
        assert_eq!(get_status(OLD, TRUNCATED, infomask), Live, "infomask {infomask:#06x}");
    }
}

#[test]
fn moved_tuple_depends_on_xvac() {
    for (infomask, xvac, expected) in [
        (MOVED_OFF, OLD, Aborted),
        (MOVED_OFF, ABORTED, Live),
        (MOVED_IN, OLD, Live),
        (MOVED_IN, ABORTED, Aborted),
        (MOVED_OFF | XMIN_COMMITTED, TRUNCATED, Live),
        (MOVED_IN | XMIN_INVALID, TRUNCATED, Aborted),
    ] {
        let header = TupleHeader { xvac, ..create_header(TRUNCATED, 0, infomask) };
        assert_eq!(get_status_at(HORIZON, header), expected, "infomask {infomask:#06x}, xvac {xvac}");
    }
}

/// `TransactionIdPrecedes` (transam.c): the 2^31 XIDs before the horizon, modulo 2^32, precede it.
#[test]
fn horizon_comparison_wraps_around() {
    let get_deleted_status = |xmax, horizon| get_status_at(horizon, create_header(OLD, xmax, XMAX_COMMITTED));
    assert_eq!(get_deleted_status(u32::MAX, 3), Dead);
    assert_eq!(get_deleted_status(3, u32::MAX), RecentlyDead);
    let mut random = Random::new(1);
    for _ in 0..1000 {
        let (earlier, distance) = (random.next_u64() as u32, 1 + random.next_up_to((1 << 31) - 2) as u32);
        let later = earlier.wrapping_add(distance);
        assert_eq!(get_deleted_status(earlier, later), Dead, "xmax {earlier}, horizon {later}");
        assert_eq!(get_deleted_status(later, earlier), RecentlyDead, "xmax {later}, horizon {earlier}");
    }
}

#[test]
fn snapshot_sees_row_if_it_sees_insert_and_not_delete() {
    let transactions =
        [(OLD, true), (RECENT, true), (CURRENT, true), (ABORTED, false), (RUNNING, false), (AFTER_SNAPSHOT, false)];
    for (xmin, sees_insert) in transactions {
        assert_eq!(get_snapshot_status(xmin, 0, XMAX_INVALID).is_visible(), sees_insert, "xmin {xmin}");
        for (xmax, sees_delete) in transactions {
            // No other transaction can delete an uncommitted tuple.
            if xmin == CURRENT && ![CURRENT, ABORTED].contains(&xmax) {
                continue;
            }
            for (stored_xmax, infomask) in [(xmax, 0), (MULTI + xmax, IS_MULTI)] {
                let status = get_snapshot_status(xmin, stored_xmax, infomask);
                assert_eq!(status.is_visible(), sees_insert && !sees_delete, "xmin {xmin}, xmax {stored_xmax}");
            }
        }
    }
}

#[test]
fn snapshot_overrides_committed_hint_bits_but_not_freezing() {
    assert_eq!(get_snapshot_status(AFTER_SNAPSHOT, 0, XMIN_COMMITTED | XMAX_INVALID), InsertInProgress);
    assert_eq!(get_snapshot_status(OLD, AFTER_SNAPSHOT, XMIN_COMMITTED | XMAX_COMMITTED), DeleteInProgress);
    assert_eq!(get_snapshot_status(AFTER_SNAPSHOT, 0, XMIN_FROZEN | XMAX_INVALID), Live);
}

#[test]
fn current_transaction_changes_start_at_first_xid() {
    let get_changes = |xmin, xmax, infomask, first_xid| {
        let tuple = build_tuple(create_header(xmin, xmax, infomask), &[]);
        create_checker(HORIZON).get_current_xact_changes(HeapTuple::new(&tuple).unwrap(), Xid(first_xid)).unwrap()
    };
    assert_eq!(get_changes(CURRENT, 0, XMAX_INVALID, CURRENT), (true, false));
    assert_eq!(get_changes(OLD, CURRENT, 0, CURRENT), (false, true));
    assert_eq!(get_changes(OLD, CURRENT, LOCK_ONLY, CURRENT), (false, false));
    assert_eq!(get_changes(CURRENT, CURRENT, 0, CURRENT + 1), (false, false));
}
