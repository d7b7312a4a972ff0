// Copyright 2026 The quic-hqrt Authors
// SPDX-License-Identifier: Apache-2.0

package runner

import "time"

var (
	downgraded = clientAborts(alertInsufficientSecurity, "downgrade")

	// A compact hello that the server does not take costs a retry.
	refusedCompact = fullKEM.fromCompact().afterRetry()

	alwaysCompact = withBugs(HQRTBugs{AlwaysCompact: true})
)

// sharing is a client that offers its ticket with exactly these shares.
func sharing(groups []CurveID, shares ...CurveID) hqrtParty {
	return hqrtParty{
		groups: groups,
		shares: append([]CurveID{}, shares...),
		bugs:   &HQRTBugs{KeepGroupsAndShares: true, OfferAnyTicket: true},
	}
}

func hqrtHelloScenarios() []hqrtScenario {
	const hybrid, nist = CurveX25519MLKEM768, CurveP256MLKEM768
	mixed := withGroups(CurveP256, nist, CurveMLKEM1024, CurveX25519, hybrid)
	mixed.shares = []CurveID{hybrid}
	prefersNIST := hqrtParty{groups: []CurveID{nist, hybrid}, shares: []CurveID{nist}}
	off := prefersNIST
	off.policy = HQRTOff
	return []hqrtScenario{
		chain("H10-Compact", getHQRTTicket, hqrtConnection{want: firstHop}),
		chain("H10-Compact-EarlyData", getHQRTTicket, hqrtConnection{want: firstHop.with(earlyAccepted)}),
		chain("H10-Compact-ListsOnlyHQRTGroups", getHQRTTicket, hqrtConnection{client: mixed, want: firstHop}),
		chain("H10-Compact-AddsX25519", getHQRTTicket, hqrtConnection{client: withGroups(hybrid), want: firstHop}),
		chain("H10-Compact-LastSecond", getHQRTTicket, hqrtConnection{wait: eightHours - 1, want: inherited(31, 1)}),
		chain("H10-Rekey-AtDeadline", getHQRTTicket, hqrtConnection{wait: eightHours, want: rekeyed.with(earlyAccepted)}),
		chain("H10-Rekey-SharesRootGroup", getHQRTTicket,
			hqrtConnection{wait: eightHours, client: prefersNIST, want: rekeyed.with(earlyAccepted)}),
		chain("H10-Rekey-SharesRootGroupOfPQTicket", getPQTicket,
			hqrtConnection{client: off, want: fullPQ.resuming().with(earlyAccepted)}),
		chain("H10-RootGroupNoLongerListed", getHQRTTicket,
			hqrtConnection{client: withGroups(nist), server: withGroups(hybrid, nist), want: fullKEM.on(nist).withoutTicket()}),
		chain("H10-NoHQRTGroupLeft", getHQRTTicket,
			hqrtConnection{client: withGroups(CurveX25519), want: fullClassical.withoutTicket().with(earlyWithheld)}),
		chain("H10-ECH-Rekeys",
			hqrtConnection{ech: echAccepted, want: fullKEM},
			hqrtConnection{ech: echAccepted, want: rekeyed.with(earlyAccepted)},
			hqrtConnection{want: firstHop}),
		// H11 does not look at ECH, so the server takes this as it comes.
		chain("H10-ECH-CompactInnerHello", getHQRTTicket, hqrtConnection{ech: echAccepted, client: alwaysCompact, want: firstHop}),
	}
}

func hqrtChoiceScenarios() []hqrtScenario {
	const hybrid, nist = CurveX25519MLKEM768, CurveP256MLKEM768
	usual := []CurveID{hybrid, CurveX25519}
	withoutExtension := hqrtParty{policy: HQRTOff, bugs: &HQRTBugs{OfferAnyTicket: true}}
	noHybrid := sharing([]CurveID{CurveX25519, CurveP256}, CurveX25519, CurveP256)
	noHybrid.bugs.AlwaysOffer = true
	onlyX25519 := sharing([]CurveID{CurveX25519}, CurveX25519)
	onlyX25519.bugs.AlwaysOffer = true
	editing := func(edit func(*Config)) hqrtParty { return hqrtParty{edit: edit} }
	dropsTicket := sharing(usual)
	dropsTicket.edit = omitTicketAfterRetry
	stoppedClock := editing(func(c *Config) { c.Time = func() time.Time { return hqrtEpoch } })
	return []hqrtScenario{
		chain("H11.1-Expired", getHQRTTicket,
			hqrtConnection{wait: 7*24*3600 + 1, client: stoppedClock, want: refusedCompact}),
		chain("H11.1-OtherSuite", getHQRTTicket,
			hqrtConnection{suite: TLS_CHACHA20_POLY1305_SHA256, want: refusedCompact.with(earlyRefused)}),
		chain("H11.1-OtherHostName", getHQRTTicket,
			hqrtConnection{client: editing(func(c *Config) { c.ServerName = "other.example" }), want: refusedCompact}),
		chain("H11.1-HostNameInUpperCase", getHQRTTicket,
			hqrtConnection{client: editing(func(c *Config) { c.ServerName = "HQRT.example" }), want: firstHop}),
		chain("H11.1-RootGroupDisabled", getHQRTTicket,
			hqrtConnection{client: withGroups(hybrid, nist), server: withGroups(nist, CurveX25519), want: refusedCompact.on(nist)}),
		chain("H11.1-RootGroupOfPQTicketDisabled", getPQTicket,
			hqrtConnection{client: sharing([]CurveID{nist}, nist), server: withGroups(nist), want: fullKEM.on(nist)}),
		chain("H11.1-CompactWithoutExtension", getHQRTTicket,
			hqrtConnection{client: withoutExtension, want: fullPQ.afterRetry().with(earlyRefused)}),
		chain("H11.1-RekeyWithoutExtension", getHQRTTicket,
			hqrtConnection{wait: eightHours, client: withoutExtension, want: fullPQ.with(earlyRefused)}),

		chain("H11.2-ServerLacksX25519", getHQRTTicket, hqrtConnection{server: withGroups(hybrid), want: firstHop}),
		chain("H11.2-OnlyX25519Listed", getHQRTTicket, hqrtConnection{client: onlyX25519, want: firstHop}),
		chain("H11.2-NoHopsLeft",
			hqrtConnection{server: hqrtParty{hops: new(0)}, want: fullKEM.budget(0, eightHours)},
			hqrtConnection{client: alwaysCompact, want: rekeyed.afterRetry().with(earlyRefused)}),
		chain("H11.2-DeadlineHasCome", getHQRTTicket,
			hqrtConnection{wait: eightHours, client: alwaysCompact, want: rekeyed.afterRetry().with(earlyRefused)}),
		chain("H11.2-PQTicket", getPQTicket, hqrtConnection{client: alwaysCompact, want: rekeyed.afterRetry().with(earlyRefused)}),
		chain("H11.2-ClassicalTicket", getClassicalTicket, hqrtConnection{client: alwaysCompact, want: fullKEM.afterRetry()}),
		chain("H11.2-NoTicket", hqrtConnection{client: alwaysCompact, want: fullKEM.afterRetry()}),
		chain("H11.2-HybridShareToo", getHQRTTicket,
			hqrtConnection{client: sharing(usual, hybrid, CurveX25519), want: rekeyed.with(earlyAccepted)}),
		chain("H11.2-ClassicalShareToo", getHQRTTicket,
			hqrtConnection{client: sharing([]CurveID{hybrid, CurveX25519, CurveP256}, CurveX25519, CurveP256), want: rekeyed.afterRetry()}),
		chain("H11.2-OtherClassicalShare", getHQRTTicket,
			hqrtConnection{client: sharing([]CurveID{hybrid, CurveP256}, CurveP256), server: withGroups(hybrid, CurveP256), want: rekeyed.afterRetry()}),
		chain("H11.2-NoShare", getHQRTTicket, hqrtConnection{client: sharing(usual), want: rekeyed.afterRetry()}),
		chain("H11.2-LowOrderShare", getHQRTTicket, hqrtConnection{
			client: withBugs(HQRTBugs{EditECDHShare: func(b []byte) []byte { return make([]byte, len(b)) }}),
			want:   serverAborts(alertIllegalParameter, ""),
		}),

		chain("H11.3-LostTicketKey", getHQRTTicket,
			hqrtConnection{server: hqrtParty{newTicketKey: true}, want: refusedCompact.with(earlyRefused)},
			hqrtConnection{want: firstHop.with(earlyAccepted)}),
		chain("H11.4-NoCommonHQRTGroup", getHQRTTicket, hqrtConnection{client: noHybrid, server: withGroups(usual...), want: fullClassical}),
		chain("H11.4-NoCommonHQRTGroup-RequirePQ", getHQRTTicket, hqrtConnection{
			client: noHybrid, server: withPolicy(HQRTRequirePQ),
			want: serverAborts(alertInsufficientSecurity, "peer-is-classical"),
		}),

		chain("H11-ClassicalTicketOnHQRTGroup", getClassicalTicket, hqrtConnection{want: fullKEM}),
		chain("H11-ClassicalTicketOnPQGroup", getClassicalTicket, hqrtConnection{client: withPolicy(HQRTOff), want: fullPQ}),
		chain("H11-ClassicalTicketResumedInModeKEM", getClassicalTicket,
			hqrtConnection{server: choosing(hybrid, hqrtModeKEM, true), want: misbehaviour(alertIllegalParameter)}),
		// Upstream's Go server refuses this without an alert.
		chain("H11-TicketDroppedAfterRetry", getHQRTTicket, hqrtConnection{
			client: dropsTicket, want: serverAborts(alertMissingExtension, ""),
		}).playedBy(shimIsServer).withoutCookie(),
	}
}

// libssl's DTLS server keeps nothing while it waits for its cookie, and chooses
// again on the second hello. That departs from H11, by which the first choice
// stands. These scenarios hold it to H8 and H11 for the second hello, which is
// the one that spends the ticket (H16).
func hqrtCookieScenarios() []hqrtScenario {
	toggles := withBugs(HQRTBugs{ToggleOfferAfterRetry: true})
	dropsTicket := hqrtParty{edit: omitTicketAfterRetry}
	again := withBugs(HQRTBugs{OfferAnyTicket: true})
	all := []hqrtScenario{
		chain("H11-ChoosesAgain-ExtensionDropped", hqrtConnection{client: toggles, cookie: true, want: fullPQ}),
		chain("H11-ChoosesAgain-ExtensionDropped-Require", hqrtConnection{
			client: toggles, server: withPolicy(HQRTRequire), cookie: true,
			want: serverAborts(alertMissingExtension, "peer-lacks-hqrt"),
		}),
		chain("H11-ChoosesAgain-ExtensionDropped-Compact", getHQRTTicket, hqrtConnection{client: toggles, cookie: true, want: fullPQ}),
		chain("H11-ChoosesAgain-TicketDropped-Compact", getHQRTTicket, hqrtConnection{client: dropsTicket, cookie: true, want: fullKEM}),
		chain("H11-ChoosesAgain-DeadlinePasses", getHQRTTicket,
			hqrtConnection{wait: eightHours - 1, cookie: true, cookieDelay: 1, want: rekeyed.fromCompact()}),
		chain("H16-CompactHelloRekeys", getHQRTTicket,
			hqrtConnection{cookie: true, want: rekeyed.fromCompact().with(earlyRefused)},
			hqrtConnection{cookie: true, want: rekeyed.fromCompact()}),
		chain("H16-SecondHelloSpendsTheTicket", getHQRTTicket,
			hqrtConnection{client: again, cookie: true, keepSpentTicket: true, want: rekeyed},
			hqrtConnection{client: again, cookie: true, want: fullKEM}),
	}
	for i := range all {
		all[i] = all[i].playedBy(shimIsServer)
	}
	return all
}

func omitTicketAfterRetry(c *Config) { c.Bugs.OmitAllPSKsOnSecondClientHello = true }

func hqrtClientCheckScenarios() []hqrtScenario {
	const hybrid = CurveX25519MLKEM768
	illegal, missing := misbehaviour(alertIllegalParameter), misbehaviour(alertMissingExtension)
	inherit := choosing(CurveX25519, hqrtModeInherit, true)
	pure := choosing(CurveMLKEM1024, hqrtModeKEM, false)
	return []hqrtScenario{
		chain("H12-Control", getHQRTTicket, hqrtConnection{server: inherit, want: firstHop}),
		chain("H12-KEMOnClassicalGroup", hqrtConnection{server: choosing(CurveX25519, hqrtModeKEM, false), want: illegal}),
		chain("H12-KEMOnPureMLKEM", hqrtConnection{client: withGroups(CurveMLKEM1024, hybrid), server: pure, want: illegal}),
		// This would renew the budget with no KEM.
		chain("H12-KEMOnCompactShare", getHQRTTicket,
			hqrtConnection{server: choosing(CurveX25519, hqrtModeKEM, true), want: illegal.fromCompact()}),
		chain("H12-InheritWithoutTicket", hqrtConnection{server: inherit, want: illegal}),
		chain("H12-InheritWithoutResuming", getHQRTTicket,
			hqrtConnection{server: choosing(CurveX25519, hqrtModeInherit, false), want: illegal.fromCompact()}),
		chain("H12-InheritOnPQTicket", getPQTicket, hqrtConnection{server: inherit, want: illegal}),
		chain("H12-InheritOnClassicalTicket", getClassicalTicket, hqrtConnection{server: inherit, want: illegal}),
		chain("H12-InheritOnRekeyingHello", getHQRTTicket, hqrtConnection{wait: eightHours, server: inherit, want: illegal}),
		chain("H12-InheritOnECHHello", getHQRTTicket, hqrtConnection{ech: echAccepted, server: inherit, want: illegal}),
		chain("H12-InheritOnHybridGroup", getHQRTTicket,
			hqrtConnection{server: choosing(hybrid, hqrtModeInherit, true), want: illegal.fromCompact()}),
		chain("H12-CompactResumedWithoutExtension", getHQRTTicket,
			hqrtConnection{server: choosing(CurveX25519, hqrtModeNone, true), want: missing.fromCompact()}),
		chain("H12-RekeyResumedWithoutExtension", getHQRTTicket,
			hqrtConnection{wait: eightHours, server: choosing(hybrid, hqrtModeNone, true), want: missing}),
	}
}

func hqrtDowngradeScenarios() []hqrtScenario {
	// These servers have neither the ticket key nor HQRT.
	classical := hqrtParty{foreign: true, newTicketKey: true, groups: []CurveID{CurveX25519}}
	pq := hqrtParty{foreign: true, newTicketKey: true, groups: []CurveID{CurveX25519MLKEM768}}
	tls12 := hqrtParty{foreign: true, newTicketKey: true, tls12: true}
	// A hello that rekeys may lack a share for X25519, but it has none for P-256.
	p256 := hqrtParty{foreign: true, newTicketKey: true, groups: []CurveID{CurveP256}}
	client := withGroups(CurveX25519MLKEM768, CurveX25519, CurveP256)
	off := client
	off.policy = HQRTOff
	lax := hqrtParty{classicalEarlyData: true}
	remembers := hqrtParty{refuseClassical: true}
	early := downgraded.with(earlyRefused)
	return []hqrtScenario{
		chain("H13-Compact", getHQRTTicket, hqrtConnection{server: classical, want: downgraded.fromCompact()}),
		chain("H13-Compact-EarlyData", getHQRTTicket, hqrtConnection{server: classical, want: early.fromCompact()}),
		chain("H13-Compact-ToTLS12", getHQRTTicket, hqrtConnection{server: tls12, want: downgraded.fromCompact()}),
		chain("H13-Compact-EarlyData-ToTLS12", getHQRTTicket, hqrtConnection{server: tls12, want: early.fromCompact()}),
		chain("H13-Compact-ClassicalEarlyDataAllowed", getHQRTTicket,
			hqrtConnection{client: lax, server: classical, want: early.fromCompact()}),
		chain("H13-Rekey-EarlyData", getHQRTTicket, hqrtConnection{wait: eightHours, client: client, server: p256, want: early.afterRetry()}),
		chain("H13-PQTicket-EarlyData", getPQTicket, hqrtConnection{client: client, server: p256, want: early.afterRetry()}),
		chain("H13-PQTicket-EarlyData-Off", getPQTicket, hqrtConnection{client: off, server: p256, want: early.afterRetry()}),
		chain("H13-PQTicket-EarlyData-ToTLS12", getPQTicket, hqrtConnection{server: tls12, want: early}),
		chain("H13-ECH-EarlyData", getHQRTTicket,
			hqrtConnection{ech: echAccepted, client: client, server: p256, want: early.afterRetry()}),

		chain("H13-Allowed-CompactToPQ", getHQRTTicket,
			hqrtConnection{server: pq, want: fullPQ.fromCompact().afterRetry().with(earlyRefused)}),
		chain("H13-Allowed-RekeyWithoutEarlyData", getHQRTTicket,
			hqrtConnection{wait: eightHours, client: client, server: p256, want: fullClassical.on(CurveP256).afterRetry()}),
		chain("H13-Allowed-PQTicketWithoutEarlyData", getPQTicket,
			hqrtConnection{client: client, server: p256, want: fullClassical.on(CurveP256).afterRetry()}),
		chain("H13-Allowed-PQTicketResumedOnClassicalGroup", getPQTicket, hqrtConnection{
			client: client, server: choosing(CurveP256, hqrtModeNone, true),
			want: fullClassical.on(CurveP256).resuming().afterRetry().with(earlyRefused),
		}),
		chain("H13-Allowed-EarlyDataOnClassicalTicket",
			hqrtConnection{server: classical, want: fullClassical},
			hqrtConnection{client: lax, server: classical, want: fullClassical.with(earlyRefused)}),

		chain("H13-Remembered-ClassicalServer",
			hqrtConnection{client: remembers, server: classical, want: clientAborts(alertInsufficientSecurity, "peer-is-classical")}),
		chain("H13-Remembered-TLS12Server",
			hqrtConnection{client: remembers, server: tls12, want: clientAborts(alertInsufficientSecurity, "peer-is-classical")}),
		chain("H13-Remembered-PQServer", hqrtConnection{client: remembers, server: pq, want: fullPQ}),
		chain("H13-Remembered-StillInherits", getHQRTTicket, hqrtConnection{client: remembers, want: firstHop}),
		chain("H13-Remembered-ClassicalTicket", getClassicalTicket, hqrtConnection{client: remembers, want: fullKEM.withoutTicket()}),
	}
}

func hqrtBudgetScenarios() []hqrtScenario {
	limited := func(hops, lifetime int) hqrtParty { return hqrtParty{hops: &hops, lifetime: &lifetime} }
	claiming := func(hops uint16, lifetime uint32) hqrtParty {
		return withBugs(HQRTBugs{EditTicket: func(_ int, e *hqrtTicketExtension) { e.hopsLeft, e.compactLifetime = hops, lifetime }})
	}
	boundless := claiming(0xffff, 0xffffffff)
	small, zero, largest := limited(2, 100), limited(0, eightHours), limited(0xffff, 0xffffffff)
	return []hqrtScenario{
		chain("H14-ServerHopsRunOut",
			hqrtConnection{server: small, want: fullKEM.budget(2, 100)},
			hqrtConnection{server: small, wait: 10, want: inherited(1, 90)},
			hqrtConnection{server: small, wait: 10, want: inherited(0, 80)},
			hqrtConnection{server: small, want: rekeyed.budget(2, 100)},
			hqrtConnection{server: small, want: inherited(1, 100)}),
		chain("H14-ClientHopsRunOut",
			hqrtConnection{client: small, want: fullKEM.keeping(2, 100)},
			hqrtConnection{client: small, wait: 10, want: inherited(31, eightHours-10).keeping(1, 90)},
			hqrtConnection{client: small, wait: 10, want: inherited(30, eightHours-20).keeping(0, 80)},
			hqrtConnection{client: small, want: rekeyed.keeping(2, 100)}),
		chain("H14-DeadlineIsInherited",
			hqrtConnection{server: small, want: fullKEM.budget(2, 100)},
			hqrtConnection{wait: 60, want: inherited(1, 40)},
			hqrtConnection{wait: 40, want: rekeyed}),
		chain("H14-ServerLowersItsMaximum", getHQRTTicket, hqrtConnection{server: small, want: inherited(1, 100)}),
		chain("H14-ClientLowersItsMaximum", getHQRTTicket, hqrtConnection{client: small, want: firstHop.keeping(1, 100)}),
		chain("H14-ServerHasZeroHops", hqrtConnection{server: zero, want: fullKEM.budget(0, eightHours)},
			hqrtConnection{server: zero, want: rekeyed.budget(0, eightHours).with(earlyAccepted)}),
		chain("H14-ServerLowersHopsToZero", getHQRTTicket,
			hqrtConnection{server: zero, want: rekeyed.budget(0, eightHours).fromCompact().afterRetry()}),
		chain("H14-ClientLowersHopsToZero", getHQRTTicket, hqrtConnection{client: zero, want: rekeyed.keeping(0, eightHours)}),
		chain("H14-ServerLowersLifetimeToZero", getHQRTTicket, hqrtConnection{server: limited(32, 0), want: inherited(31, 0)}),
		chain("H14-ClientLowersLifetimeToZero", getHQRTTicket, hqrtConnection{client: limited(32, 0), want: firstHop.keeping(31, 0)}),
		chain("H14-LargestBudget",
			hqrtConnection{client: largest, server: largest, want: fullKEM.budget(0xffff, 0xffffffff)},
			hqrtConnection{client: largest, server: largest, wait: 1, want: inherited(0xfffe, 0xfffffffe)}),
		chain("H14-ServerOverstates", hqrtConnection{server: boundless, want: fullKEM}),
		chain("H14-ServerRenewsWhenInheriting",
			hqrtConnection{server: small, want: fullKEM.budget(2, 100)},
			hqrtConnection{server: boundless, wait: 10, want: inherited(1, 90)},
			hqrtConnection{server: boundless, wait: 10, want: inherited(0, 80)},
			hqrtConnection{server: boundless, want: rekeyed}),
		chain("H14-LifetimeCountsFromReceipt", hqrtConnection{idle: 9, server: small, want: fullKEM.budget(2, 100)}),
		chain("H14-ServerUnderstates", hqrtConnection{server: claiming(5, 0), want: fullKEM.keeping(5, 0)}, hqrtConnection{want: rekeyed}),
		chain("H14-ClientOverstays",
			hqrtConnection{server: limited(1, 100), want: fullKEM.budget(1, 100)},
			hqrtConnection{want: inherited(0, 100)},
			hqrtConnection{client: alwaysCompact, want: rekeyed.afterRetry()}),
		chain("H14-TicketIsOfferedOnce", getHQRTTicket,
			hqrtConnection{keepSpentTicket: true, want: firstHop},
			hqrtConnection{want: fullKEM.withoutTicket().with(earlyWithheld)}),
	}
}
