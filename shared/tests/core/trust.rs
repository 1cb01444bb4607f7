//! What is signed or sealed opens only whole, and only for those it is meant for.

use covey_shared::names::GatewayName;
use covey_shared::spec::Platform;
use covey_shared::trust::*;
use covey_shared::wire::{Audience, BadPacket, Envelope, Message};
use rand::SeedableRng;
use rand_chacha::ChaCha20Rng;

use crate::Result;

fn site(seed: u64) -> Result<(Site, Identity, ChaCha20Rng)> {
    let mut rng = ChaCha20Rng::seed_from_u64(seed);
    let operator = Identity::generate(&mut rng);
    Ok((Site::found("shop".parse()?, Vec::new(), &operator, &mut rng)?, operator, rng))
}

fn member(token: &Token, rng: &mut ChaCha20Rng) -> Result<Member> {
    let name: GatewayName = "gw".parse()?;
    Ok(Member {
        enrolment: token.enrol(&Identity::generate(rng)),
        name,
        platform: Platform("arm64".into()),
        cloud: false,
    })
}

#[test]
fn a_token_survives_being_folded_and_no_change_to_it_goes_unnoticed() -> Result {
    let (site, operator, mut rng) = site(1)?;
    let text = Token::issue(&site, &operator, 3, &mut rng).to_string();
    let (start, end) = text.split_at(60);
    assert_eq!(format!("\u{feff} {start}\r\n  {end}\n").parse::<Token>()?.site, site);
    for at in 0..text.len() {
        let other = if text.as_bytes()[at] == b'A' { "Q" } else { "A" };
        assert!(
            format!("{}{other}{}", &text[..at], &text[at + 1..]).parse::<Token>().is_err(),
            "a change at {at}"
        );
        assert!(text[..at].parse::<Token>().is_err(), "a cut at {at}");
    }
    Ok(())
}

#[test]
fn a_token_enrols_only_its_uses_and_only_in_its_own_site() -> Result {
    let ((site, operator, mut rng), (other_site, other_operator, _)) = (site(1)?, site(2)?);
    let (token, mut roster) = (Token::issue(&site, &operator, 2, &mut rng), Roster::default());
    let first = member(&token, &mut rng)?;
    assert_eq!([roster.admit(&site, &first), roster.admit(&site, &first)], [Ok(true), Ok(false)]);
    assert_eq!(roster.admit(&site, &member(&token, &mut rng)?), Ok(true));
    assert_eq!(roster.admit(&site, &member(&token, &mut rng)?), Err(NotAdmitted::UsedUp(2)));
    for forged in [
        Token::issue(&other_site, &other_operator, 9, &mut rng),
        Token::issue(&site, &other_operator, 9, &mut rng),
    ] {
        assert_eq!(roster.admit(&site, &member(&forged, &mut rng)?), Err(NotAdmitted::Invalid));
    }
    Ok(())
}

#[test]
fn a_message_opens_only_whole_on_its_own_topic_and_site() -> Result {
    let ((site, operator, mut rng), (other_site, ..)) = (site(1)?, site(2)?);
    let (envelope, message) =
        (Envelope::new(&site, operator.clone()), Message::WantProgress("secret-name".parse()?));
    let (topic, payload) = envelope.seal(Audience::All, &message, &mut rng);
    assert_eq!(envelope.open(&topic, &payload), Ok((operator.public(), message)));
    assert!(!payload.windows(6).any(|bytes| bytes == b"secret"));
    assert_eq!(envelope.open(&topic.replace("all", "beat"), &payload), Err(BadPacket::Unsealed));
    assert_eq!(Envelope::new(&other_site, operator).open(&topic, &payload), Err(BadPacket::Unsealed));
    for at in 0..payload.len() {
        let mut changed = payload.clone();
        changed[at] ^= 1;
        assert!(envelope.open(&topic, &changed).is_err() && envelope.open(&topic, &payload[..at]).is_err());
    }
    Ok(())
}

#[test]
fn a_locker_opens_only_for_its_readers() -> Result {
    let (_, reader, mut rng) = site(1)?;
    let stranger = Identity::generate(&mut rng);
    let contents =
        Contents { credentials: [("registry".into(), "login".into())].into(), ..Contents::default() };
    let mut locker = Locker::seal(
        Default::default(),
        &contents,
        [(reader.public(), reader.seal_key())].into_iter(),
        &mut rng,
    );
    let open = |locker: &Locker, who| locker.open(&locker.key(who, &Default::default())?);
    assert_eq!(open(&locker, &reader), Some(contents));
    locker
        .keys
        .extend(locker.keys.get(&reader.public()).cloned().map(|wrapped| (stranger.public(), wrapped)));
    assert_eq!(open(&locker, &stranger), None);
    Ok(())
}
