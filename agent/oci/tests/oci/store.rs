use std::collections::BTreeSet;
use std::os::unix::fs::PermissionsExt;
use std::{fs, io};

use covey_oci::{Error, Store};
use covey_shared::digest::Digest;
use covey_shared::spec::Blob;
use covey_shared::units::Bytes;
use futures_util::{StreamExt, TryStreamExt};

use crate::fails;
use crate::images::{blob, new_store, noise};

async fn read(store: &Store, digest: Digest, offset: u64) -> io::Result<Vec<u8>> {
    store.read(digest, offset).await.unwrap().map_ok(Vec::from).try_concat().await
}

#[tokio::test]
async fn a_blob_resumes_after_a_restart_and_is_private() {
    let (dir, store) = new_store();
    let data = noise(400_000);
    let mut first = store.receive(blob(&data)).await.unwrap();
    first.write(&data[..1000]).await.unwrap();
    fails(first.finish().await, "only 1000 of the 400000");
    assert!(store.blobs().is_empty());

    let store = Store::open(dir.path()).unwrap();
    let mut second = store.receive(blob(&data)).await.unwrap();
    assert_eq!(second.offset(), 1000);
    fails(second.write(&data).await, "more than the 400000 bytes");
    second.write(&data[1000..]).await.unwrap();
    second.finish().await.unwrap();

    let digest = Digest::of(&data);
    assert_eq!(store.blobs(), [digest].into());
    assert_eq!(read(&store, digest, 7).await.unwrap(), data[7..]);
    assert!(read(&store, digest, 400_001).await.is_err());
    for path in [dir.path(), &store.path(&digest).unwrap()] {
        assert_eq!(fs::metadata(path).unwrap().permissions().mode() & 0o077, 0);
    }
    let again = store.receive(blob(&data)).await.unwrap();
    assert_eq!(again.offset(), 400_000);
    again.finish().await.unwrap();
}

#[tokio::test]
async fn wrong_bytes_are_deleted_and_fail_their_followers() {
    let (_dir, store) = new_store();
    let wanted = blob(b"right");
    let mut receiver = store.receive(wanted).await.unwrap();
    let follower = store.read(wanted.digest, 0).await.unwrap();
    receiver.write(b"wrong").await.unwrap();
    fails(receiver.finish().await, "were deleted");
    assert!(follower.try_collect::<Vec<_>>().await.is_err());
    assert_eq!(store.receive(wanted).await.unwrap().offset(), 0);
}

#[tokio::test]
async fn a_follower_that_asks_early_gets_each_piece_as_it_arrives() {
    let (_dir, store) = new_store();
    let wanted = blob(b"one two");
    let (follower, receiver) = tokio::join!(store.read(wanted.digest, 1), store.receive(wanted));
    let (mut follower, mut receiver) = (follower.unwrap(), receiver.unwrap());
    receiver.write(b"one").await.unwrap();
    assert_eq!(follower.next().await.unwrap().unwrap(), "ne");
    receiver.write(b" two").await.unwrap();
    receiver.finish().await.unwrap();
    assert_eq!(follower.map_ok(Vec::from).try_concat().await.unwrap(), b" two");
}

#[tokio::test]
async fn a_blob_has_one_receiver_and_dropping_it_fails_its_followers() {
    let (_dir, store) = new_store();
    let wanted = blob(b"data");
    let receiver = store.receive(wanted).await.unwrap();
    assert!(matches!(store.receive(wanted).await, Err(Error::Busy(_))));
    let mut follower = store.read(wanted.digest, 0).await.unwrap();
    drop(receiver);
    assert!(follower.next().await.unwrap().is_err());
    assert!(fails(store.read(wanted.digest, 0).await, "not in the store").is_not_found());
}

#[tokio::test]
async fn a_blob_too_large_for_the_disk_is_refused_before_any_write() {
    let (dir, store) = new_store();
    fails(store.receive(Blob { digest: Digest::of(b""), size: Bytes(u64::MAX) }).await, "free some space");
    assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 0);
}

#[tokio::test]
async fn retain_removes_other_blobs_and_idle_partials() {
    let (dir, store) = new_store();
    let kept = store.insert(&b"kept"[..]).unwrap();
    store.insert(&b"old"[..]).unwrap();
    store.receive(blob(b"idle")).await.unwrap().write(b"id").await.unwrap();
    let mut active = store.receive(blob(b"active")).await.unwrap();
    store.retain(&[kept.digest].into()).unwrap();
    active.write(b"active").await.unwrap();
    active.finish().await.unwrap();
    assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 2);
    store.remove(&Digest::of(b"active")).unwrap();
    assert_eq!(store.blobs(), BTreeSet::from([kept.digest]));
}
