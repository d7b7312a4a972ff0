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
		chain("H10-Compact", getHQRTTicket, hqrtVisit{want: firstHop}),
		chain("H10-Compact-EarlyData", getHQRTTicket, hqrtVisit{want: firstHop.with(earlyAccepted)}),
		chain("H10-Compact-ListsOnlyHQRTGroups", getHQRTTicket, hqrtVisit{client: mixed, want: firstHop}),
		chain("H10-Compact-AddsX25519", getHQRTTicket, hqrtVisit{client: withGroups(hybrid), want: firstHop}),
		chain("H10-Compact-LastSecond", getHQRTTicket, hqrtVisit{wait: eightHours - 1, want: inherited(31, 1)}),
		chain("H10-Rekey-AtDeadline", getHQRTTicket, hqrtVisit{wait: eightHours, want: rekeyed.with(earlyAccepted)}),
		chain("H10-Rekey-SharesRootGroup", getHQRTTicket,
			hqrtVisit{wait: eightHours, client: prefersNIST, want: rekeyed.with(earlyAccepted)}),
		chain("H10-Rekey-SharesRootGroupOfPQTicket", getPQTicket,
			hqrtVisit{client: off, want: fullPQ.resuming().with(earlyAccepted)}),
		chain("H10-RootGroupNoLongerListed", getHQRTTicket,
			hqrtVisit{client: withGroups(nist), server: withGroups(hybrid, nist), want: fullKEM.on(nist).withoutTicket()}),
		chain("H10-NoHQRTGroupLeft", getHQRTTicket,
			hqrtVisit{client: withGroups(CurveX25519), want: fullClassical.withoutTicket().with(earlyWithheld)}),
		chain("H10-ECH-Rekeys",
			hqrtVisit{ech: echAccepted, want: fullKEM},
			hqrtVisit{ech: echAccepted, want: rekeyed.with(earlyAccepted)},
			hqrtVisit{want: firstHop}),
		// H11 does not look at ECH, so the server takes this as it comes.
		chain("H10-ECH-CompactInnerHello", getHQRTTicket, hqrtVisit{ech: echAccepted, client: alwaysCompact, want: firstHop}),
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
			hqrtVisit{wait: 7*24*3600 + 1, client: stoppedClock, want: refusedCompact}),
		chain("H11.1-OtherSuite", getHQRTTicket,
			hqrtVisit{suite: TLS_CHACHA20_POLY1305_SHA256, want: refusedCompact.with(earlyRefused)}),
		chain("H11.1-OtherHostName", getHQRTTicket,
			hqrtVisit{client: editing(func(c *Config) { c.ServerName = "other.example" }), want: refusedCompact}),
		chain("H11.1-HostNameInUpperCase", getHQRTTicket,
			hqrtVisit{client: editing(func(c *Config) { c.ServerName = "HQRT.example" }), want: firstHop}),
		chain("H11.1-RootGroupDisabled", getHQRTTicket,
			hqrtVisit{client: withGroups(hybrid, nist), server: withGroups(nist, CurveX25519), want: refusedCompact.on(nist)}),
		chain("H11.1-RootGroupOfPQTicketDisabled", getPQTicket,
			hqrtVisit{client: sharing([]CurveID{nist}, nist), server: withGroups(nist), want: fullKEM.on(nist)}),
		chain("H11.1-CompactWithoutExtension", getHQRTTicket,
			hqrtVisit{client: withoutExtension, want: fullPQ.afterRetry().with(earlyRefused)}),
		chain("H11.1-RekeyWithoutExtension", getHQRTTicket,
			hqrtVisit{wait: eightHours, client: withoutExtension, want: fullPQ.with(earlyRefused)}),

		chain("H11.2-ServerLacksX25519", getHQRTTicket, hqrtVisit{server: withGroups(hybrid), want: firstHop}),
		chain("H11.2-OnlyX25519Listed", getHQRTTicket, hqrtVisit{client: onlyX25519, want: firstHop}),
		chain("H11.2-NoHopsLeft",
			hqrtVisit{server: hqrtParty{hops: new(0)}, want: fullKEM.budget(0, eightHours)},
			hqrtVisit{client: alwaysCompact, want: rekeyed.afterRetry().with(earlyRefused)}),
		chain("H11.2-DeadlineHasCome", getHQRTTicket,
			hqrtVisit{wait: eightHours, client: alwaysCompact, want: rekeyed.afterRetry().with(earlyRefused)}),
		chain("H11.2-PQTicket", getPQTicket, hqrtVisit{client: alwaysCompact, want: rekeyed.afterRetry().with(earlyRefused)}),
		chain("H11.2-ClassicalTicket", getClassicalTicket, hqrtVisit{client: alwaysCompact, want: fullKEM.afterRetry()}),
		chain("H11.2-NoTicket", hqrtVisit{client: alwaysCompact, want: fullKEM.afterRetry()}),
		chain("H11.2-HybridShareToo", getHQRTTicket,
			hqrtVisit{client: sharing(usual, hybrid, CurveX25519), want: rekeyed.with(earlyAccepted)}),
		chain("H11.2-ClassicalShareToo", getHQRTTicket,
			hqrtVisit{client: sharing([]CurveID{hybrid, CurveX25519, CurveP256}, CurveX25519, CurveP256), want: rekeyed.afterRetry()}),
		chain("H11.2-OtherClassicalShare", getHQRTTicket,
			hqrtVisit{client: sharing([]CurveID{hybrid, CurveP256}, CurveP256), server: withGroups(hybrid, CurveP256), want: rekeyed.afterRetry()}),
		chain("H11.2-NoShare", getHQRTTicket, hqrtVisit{client: sharing(usual), want: rekeyed.afterRetry()}),
		chain("H11.2-LowOrderShare", getHQRTTicket, hqrtVisit{
			client: withBugs(HQRTBugs{EditECDHShare: func(b []byte) []byte { return make([]byte, len(b)) }}),
			want:   serverAborts(alertIllegalParameter, ""),
		}),

		chain("H11.3-LostTicketKey", getHQRTTicket,
			hqrtVisit{server: hqrtParty{newTicketKey: true}, want: refusedCompact.with(earlyRefused)},
			hqrtVisit{want: firstHop.with(earlyAccepted)}),
		chain("H11.4-NoCommonHQRTGroup", getHQRTTicket, hqrtVisit{client: noHybrid, server: withGroups(usual...), want: fullClassical}),
		chain("H11.4-NoCommonHQRTGroup-RequirePQ", getHQRTTicket, hqrtVisit{
			client: noHybrid, server: withPolicy(HQRTRequirePQ),
			want: serverAborts(alertInsufficientSecurity, "peer-is-classical"),
		}),

		chain("H11-ClassicalTicketOnHQRTGroup", getClassicalTicket, hqrtVisit{want: fullKEM}),
		chain("H11-ClassicalTicketOnPQGroup", getClassicalTicket, hqrtVisit{client: withPolicy(HQRTOff), want: fullPQ}),
		chain("H11-ClassicalTicketResumedInModeKEM", getClassicalTicket,
			hqrtVisit{server: choosing(hybrid, hqrtModeKEM, true), want: misbehaviour(alertIllegalParameter)}),
		// Upstream's Go server refuses this without an alert.
		chain("H11-TicketDroppedAfterRetry", getHQRTTicket, hqrtVisit{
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
		chain("H11-ChoosesAgain-ExtensionDropped", hqrtVisit{client: toggles, cookie: true, want: fullPQ}),
		chain("H11-ChoosesAgain-ExtensionDropped-Require", hqrtVisit{
			client: toggles, server: withPolicy(HQRTRequire), cookie: true,
			want: serverAborts(alertMissingExtension, "peer-lacks-hqrt"),
		}),
		chain("H11-ChoosesAgain-ExtensionDropped-Compact", getHQRTTicket, hqrtVisit{client: toggles, cookie: true, want: fullPQ}),
		chain("H11-ChoosesAgain-TicketDropped-Compact", getHQRTTicket, hqrtVisit{client: dropsTicket, cookie: true, want: fullKEM}),
		chain("H11-ChoosesAgain-DeadlinePasses", getHQRTTicket,
			hqrtVisit{wait: eightHours - 1, cookie: true, cookieDelay: 1, want: rekeyed.fromCompact()}),
		chain("H16-CompactHelloRekeys", getHQRTTicket,
			hqrtVisit{cookie: true, want: rekeyed.fromCompact().with(earlyRefused)},
			hqrtVisit{cookie: true, want: rekeyed.fromCompact()}),
		chain("H16-SecondHelloSpendsTheTicket", getHQRTTicket,
			hqrtVisit{client: again, cookie: true, keepSpentTicket: true, want: rekeyed},
			hqrtVisit{client: again, cookie: true, want: fullKEM}),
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
		chain("H12-Control", getHQRTTicket, hqrtVisit{server: inherit, want: firstHop}),
		chain("H12-KEMOnClassicalGroup", hqrtVisit{server: choosing(CurveX25519, hqrtModeKEM, false), want: illegal}),
		chain("H12-KEMOnPureMLKEM", hqrtVisit{client: withGroups(CurveMLKEM1024, hybrid), server: pure, want: illegal}),
		// This would renew the budget with no KEM.
		chain("H12-KEMOnCompactShare", getHQRTTicket,
			hqrtVisit{server: choosing(CurveX25519, hqrtModeKEM, true), want: illegal.fromCompact()}),
		chain("H12-InheritWithoutTicket", hqrtVisit{server: inherit, want: illegal}),
		chain("H12-InheritWithoutResuming", getHQRTTicket,
			hqrtVisit{server: choosing(CurveX25519, hqrtModeInherit, false), want: illegal.fromCompact()}),
		chain("H12-InheritOnPQTicket", getPQTicket, hqrtVisit{server: inherit, want: illegal}),
		chain("H12-InheritOnClassicalTicket", getClassicalTicket, hqrtVisit{server: inherit, want: illegal}),
		chain("H12-InheritOnRekeyingHello", getHQRTTicket, hqrtVisit{wait: eightHours, server: inherit, want: illegal}),
		chain("H12-InheritOnECHHello", getHQRTTicket, hqrtVisit{ech: echAccepted, server: inherit, want: illegal}),
		chain("H12-InheritOnHybridGroup", getHQRTTicket,
			hqrtVisit{server: choosing(hybrid, hqrtModeInherit, true), want: illegal.fromCompact()}),
		chain("H12-CompactResumedWithoutExtension", getHQRTTicket,
			hqrtVisit{server: choosing(CurveX25519, hqrtModeNone, true), want: missing.fromCompact()}),
		chain("H12-RekeyResumedWithoutExtension", getHQRTTicket,
			hqrtVisit{wait: eightHours, server: choosing(hybrid, hqrtModeNone, true), want: missing}),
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
		chain("H13-Compact", getHQRTTicket, hqrtVisit{server: classical, want: downgraded.fromCompact()}),
		chain("H13-Compact-EarlyData", getHQRTTicket, hqrtVisit{server: classical, want: early.fromCompact()}),
		chain("H13-Compact-ToTLS12", getHQRTTicket, hqrtVisit{server: tls12, want: downgraded.fromCompact()}),
		chain("H13-Compact-EarlyData-ToTLS12", getHQRTTicket, hqrtVisit{server: tls12, want: early.fromCompact()}),
		chain("H13-Compact-ClassicalEarlyDataAllowed", getHQRTTicket,
			hqrtVisit{client: lax, server: classical, want: early.fromCompact()}),
		chain("H13-Rekey-EarlyData", getHQRTTicket, hqrtVisit{wait: eightHours, client: client, server: p256, want: early.afterRetry()}),
		chain("H13-PQTicket-EarlyData", getPQTicket, hqrtVisit{client: client, server: p256, want: early.afterRetry()}),
		chain("H13-PQTicket-EarlyData-Off", getPQTicket, hqrtVisit{client: off, server: p256, want: early.afterRetry()}),
		chain("H13-PQTicket-EarlyData-ToTLS12", getPQTicket, hqrtVisit{server: tls12, want: early}),
		chain("H13-ECH-EarlyData", getHQRTTicket,
			hqrtVisit{ech: echAccepted, client: client, server: p256, want: early.afterRetry()}),

		chain("H13-Allowed-CompactToPQ", getHQRTTicket,
			hqrtVisit{server: pq, want: fullPQ.fromCompact().afterRetry().with(earlyRefused)}),
		chain("H13-Allowed-RekeyWithoutEarlyData", getHQRTTicket,
			hqrtVisit{wait: eightHours, client: client, server: p256, want: fullClassical.on(CurveP256).afterRetry()}),
		chain("H13-Allowed-PQTicketWithoutEarlyData", getPQTicket,
			hqrtVisit{client: client, server: p256, want: fullClassical.on(CurveP256).afterRetry()}),
		chain("H13-Allowed-PQTicketResumedOnClassicalGroup", getPQTicket, hqrtVisit{
			client: client, server: choosing(CurveP256, hqrtModeNone, true),
			want: fullClassical.on(CurveP256).resuming().afterRetry().with(earlyRefused),
		}),
		chain("H13-Allowed-EarlyDataOnClassicalTicket",
			hqrtVisit{server: classical, want: fullClassical},
			hqrtVisit{client: lax, server: classical, want: fullClassical.with(earlyRefused)}),

		chain("H13-Remembered-ClassicalServer",
			hqrtVisit{client: remembers, server: classical, want: clientAborts(alertInsufficientSecurity, "peer-is-classical")}),
		chain("H13-Remembered-TLS12Server",
			hqrtVisit{client: remembers, server: tls12, want: clientAborts(alertInsufficientSecurity, "peer-is-classical")}),
		chain("H13-Remembered-PQServer", hqrtVisit{client: remembers, server: pq, want: fullPQ}),
		chain("H13-Remembered-StillInherits", getHQRTTicket, hqrtVisit{client: remembers, want: firstHop}),
		chain("H13-Remembered-ClassicalTicket", getClassicalTicket, hqrtVisit{client: remembers, want: fullKEM.withoutTicket()}),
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
			hqrtVisit{server: small, want: fullKEM.budget(2, 100)},
			hqrtVisit{server: small, wait: 10, want: inherited(1, 90)},
			hqrtVisit{server: small, wait: 10, want: inherited(0, 80)},
			hqrtVisit{server: small, want: rekeyed.budget(2, 100)},
			hqrtVisit{server: small, want: inherited(1, 100)}),
		chain("H14-ClientHopsRunOut",
			hqrtVisit{client: small, want: fullKEM.keeping(2, 100)},
			hqrtVisit{client: small, wait: 10, want: inherited(31, eightHours-10).keeping(1, 90)},
			hqrtVisit{client: small, wait: 10, want: inherited(30, eightHours-20).keeping(0, 80)},
			hqrtVisit{client: small, want: rekeyed.keeping(2, 100)}),
		chain("H14-DeadlineIsInherited",
			hqrtVisit{server: small, want: fullKEM.budget(2, 100)},
			hqrtVisit{wait: 60, want: inherited(1, 40)},
			hqrtVisit{wait: 40, want: rekeyed}),
		chain("H14-ServerLowersItsMaximum", getHQRTTicket, hqrtVisit{server: small, want: inherited(1, 100)}),
		chain("H14-ClientLowersItsMaximum", getHQRTTicket, hqrtVisit{client: small, want: firstHop.keeping(1, 100)}),
		chain("H14-ServerHasZeroHops", hqrtVisit{server: zero, want: fullKEM.budget(0, eightHours)},
			hqrtVisit{server: zero, want: rekeyed.budget(0, eightHours).with(earlyAccepted)}),
		chain("H14-ServerLowersHopsToZero", getHQRTTicket,
			hqrtVisit{server: zero, want: rekeyed.budget(0, eightHours).fromCompact().afterRetry()}),
		chain("H14-ClientLowersHopsToZero", getHQRTTicket, hqrtVisit{client: zero, want: rekeyed.keeping(0, eightHours)}),
		chain("H14-ServerLowersLifetimeToZero", getHQRTTicket, hqrtVisit{server: limited(32, 0), want: inherited(31, 0)}),
		chain("H14-ClientLowersLifetimeToZero", getHQRTTicket, hqrtVisit{client: limited(32, 0), want: firstHop.keeping(31, 0)}),
		chain("H14-LargestBudget",
			hqrtVisit{client: largest, server: largest, want: fullKEM.budget(0xffff, 0xffffffff)},
			hqrtVisit{client: largest, server: largest, wait: 1, want: inherited(0xfffe, 0xfffffffe)}),
		chain("H14-ServerOverstates", hqrtVisit{server: boundless, want: fullKEM}),
		chain("H14-ServerRenewsWhenInheriting",
			hqrtVisit{server: small, want: fullKEM.budget(2, 100)},
			hqrtVisit{server: boundless, wait: 10, want: inherited(1, 90)},
			hqrtVisit{server: boundless, wait: 10, want: inherited(0, 80)},
			hqrtVisit{server: boundless, want: rekeyed}),
		chain("H14-LifetimeCountsFromReceipt", hqrtVisit{idle: 9, server: small, want: fullKEM.budget(2, 100)}),
		chain("H14-ServerUnderstates", hqrtVisit{server: claiming(5, 0), want: fullKEM.keeping(5, 0)}, hqrtVisit{want: rekeyed}),
		chain("H14-ClientOverstays",
			hqrtVisit{server: limited(1, 100), want: fullKEM.budget(1, 100)},
			hqrtVisit{want: inherited(0, 100)},
			hqrtVisit{client: alwaysCompact, want: rekeyed.afterRetry()}),
		chain("H14-TicketIsOfferedOnce", getHQRTTicket,
			hqrtVisit{keepSpentTicket: true, want: firstHop},
			hqrtVisit{want: fullKEM.withoutTicket().with(earlyWithheld)}),
	}
}
