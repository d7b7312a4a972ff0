// Copyright 2026 The quic-hqrt Authors
// SPDX-License-Identifier: Apache-2.0

package runner

import "slices"

// hqrtScenarios lists every scenario. Each name starts with the rule under test.
func hqrtScenarios() []hqrtScenario {
	return slices.Concat(
		hqrtGroupScenarios(), hqrtExtensionScenarios(), hqrtTicketScenarios(), hqrtAlertScenarios(),
		hqrtErasureScenarios(), hqrtKeyScheduleScenarios(), hqrtOriginScenarios(), hqrtPolicyScenarios(),
		hqrtEarlyDataScenarios(), hqrtHelloScenarios(), hqrtChoiceScenarios(), hqrtCookieScenarios(),
		hqrtClientCheckScenarios(),
		hqrtDowngradeScenarios(), hqrtBudgetScenarios(), hqrtReplayScenarios(), hqrtDatagramScenarios(),
	)
}

const eightHours = 8 * 3600

var (
	// These first connections leave the client with a ticket of each origin.
	getHQRTTicket      = hqrtConnection{want: fullKEM}
	getPQTicket        = hqrtConnection{client: withPolicy(HQRTOff), want: fullPQ}
	getClassicalTicket = hqrtConnection{server: withGroups(CurveX25519), want: fullClassical}

	firstHop = inherited(31, eightHours)

	hybridNames = []struct {
		name string
		id   CurveID
	}{
		{"X25519MLKEM768", CurveX25519MLKEM768},
		{"SecP256r1MLKEM768", CurveP256MLKEM768},
		{"SecP384r1MLKEM1024", CurveP384MLKEM1024},
	}
)

func misbehaviour(a alert) hqrtOutcome { return clientAborts(a, "peer-misbehaved") }

func shortened(b []byte) []byte  { return b[:len(b)-1] }
func lengthened(b []byte) []byte { return append(slices.Clip(b), 0) }

func hqrtGroupScenarios() []hqrtScenario {
	var all []hqrtScenario
	for _, group := range hybridNames {
		party := withGroups(group.id)
		foreign := hqrtParty{groups: party.groups, foreign: true}
		// A peer without HQRT takes the halves in the group's own order.
		all = append(all,
			chain("H1-"+group.name+"-ForeignServer", hqrtConnection{client: party, server: foreign, want: fullPQ.on(group.id)}),
			chain("H1-"+group.name+"-ForeignClient", hqrtConnection{client: foreign, server: party, want: fullPQ.on(group.id)}),
		)

		for _, damage := range []struct {
			name       string
			bugs       HQRTBugs
			clientOnly bool
		}{
			{name: "Short", bugs: HQRTBugs{EditKEMShare: shortened}},
			{name: "Long", bugs: HQRTBugs{EditKEMShare: lengthened}},
			// Zeros are a point of low order, or no point at all.
			{name: "BadPoint", bugs: HQRTBugs{EditECDHShare: func(b []byte) []byte { return make([]byte, len(b)) }}},
			{name: "NotReduced", clientOnly: true, bugs: HQRTBugs{EditKEMShare: func(key []byte) []byte {
				return slices.Concat([]byte{0xff, 0xff}, key[2:])
			}}},
		} {
			buggy := hqrtParty{groups: party.groups, bugs: &damage.bugs}
			name := "H1-" + group.name + "-" + damage.name
			all = append(all, chain(name+"-ClientShare",
				hqrtConnection{client: buggy, server: party, want: serverAborts(alertIllegalParameter, "")}))
			if !damage.clientOnly {
				all = append(all, chain(name+"-ServerShare",
					hqrtConnection{client: party, server: buggy, want: clientAborts(alertIllegalParameter, "")}))
			}
		}
	}

	pure := withGroups(CurveMLKEM1024)
	return append(all,
		chain("H1-PureMLKEMIsOnlyPQ",
			hqrtConnection{client: withGroups(CurveMLKEM1024, CurveX25519MLKEM768), server: pure, want: fullPQ.on(CurveMLKEM1024)}),
		chain("H1-KyberDraftIsNotSelected", hqrtConnection{
			client: hqrtParty{groups: []CurveID{0x6399, 0xfe32, CurveX25519}, foreign: true},
			server: withGroups(0x6399, 0xfe32, CurveX25519),
			want:   fullClassical,
		}).playedBy(shimIsServer),
	)
}

func hqrtExtensionScenarios() []hqrtScenario {
	toggles := withBugs(HQRTBugs{ToggleOfferAfterRetry: true})
	toggles.shares = []CurveID{CurveX25519}
	adds := toggles
	adds.policy = HQRTOff
	return []hqrtScenario{
		chain("H2-NotOfferedWhenOff", hqrtConnection{client: withPolicy(HQRTOff), want: fullPQ}),
		chain("H2-NotOfferedWithoutHQRTGroup", hqrtConnection{client: withGroups(CurveX25519), want: fullClassical}),
		chain("H2-NotOfferedInTLS12", hqrtConnection{client: hqrtParty{tls12: true}, want: fullTLS12}),
		chain("H2-RepeatedAfterRetry", hqrtConnection{client: hqrtParty{shares: []CurveID{CurveX25519}}, want: fullKEM.afterRetry()}),
		chain("H2-BodyIsSkipped",
			hqrtConnection{client: withBugs(HQRTBugs{ClientHelloBody: []byte{2, 0, 7}}), want: fullKEM},
			hqrtConnection{client: withBugs(HQRTBugs{ClientHelloBody: make([]byte, 300)}), want: firstHop}),
		chain("H2-OfferedWithoutHQRTGroup",
			hqrtConnection{client: hqrtParty{groups: []CurveID{CurveX25519}, bugs: &HQRTBugs{AlwaysOffer: true}}, want: fullClassical}),
		chain("H2-OfferedInTLS12",
			hqrtConnection{client: hqrtParty{tls12: true, bugs: &HQRTBugs{AlwaysOffer: true}}, want: fullTLS12}),
		// By H11 the first hello decides. Upstream's Go server refuses any change.
		chain("H2-DroppedAfterRetry", hqrtConnection{client: toggles, want: fullKEM.afterRetry()}).playedBy(shimIsServer).withoutCookie(),
		chain("H2-AddedAfterRetry", hqrtConnection{client: adds, want: fullPQ.afterRetry()}).playedBy(shimIsServer).withoutCookie(),

		chain("H2-ECH-OnlyInInnerHello",
			hqrtConnection{ech: echAccepted, client: withBugs(HQRTBugs{OmitFromOuterHello: true}), want: fullKEM}),
		chain("H2-ECH-OnlyInOuterHello",
			hqrtConnection{ech: echAccepted, client: withBugs(HQRTBugs{OmitFromInnerHello: true}), want: fullPQ}),
		chain("H2-ECH-Rejected-OnlyInInnerHello",
			hqrtConnection{ech: echRejected, client: withBugs(HQRTBugs{OmitFromOuterHello: true}), want: fullPQ}),
	}
}

func hqrtTicketScenarios() []hqrtScenario {
	sending := func(tickets, kemTickets int) hqrtParty {
		return hqrtParty{tickets: &tickets, kemTickets: &kemTickets}
	}
	// A resumption shows that both sides derived the same PSK for that ticket.
	resume := hqrtConnection{want: firstHop}
	fewer := fullKEM
	fewer.awaitsTicket = true
	expiring, afterExpired := sending(3, 2), fullKEM.issuing(3, 2)
	expiring.bugs, afterExpired.discarded = &HQRTBugs{ExpireFirstTicket: true}, 1
	largest := sending(16, 4)
	largest.groups = []CurveID{CurveP384MLKEM1024}
	return []hqrtScenario{
		chain("H3-SecondTicket", hqrtConnection{keepTicket: 1, want: fullKEM}, resume),
		chain("H3-FourthCiphertext", hqrtConnection{server: sending(6, 4), keepTicket: 3, want: fullKEM.issuing(6, 4)}, resume),
		chain("H3-TicketBeyondCiphertexts", hqrtConnection{server: sending(3, 1), keepTicket: 1, want: fullKEM.issuing(3, 1)}, resume),
		chain("H3-NoCiphertexts", hqrtConnection{server: sending(2, 0), want: fullKEM.issuing(2, 0)}, resume),
		chain("H3-NoTickets", hqrtConnection{server: sending(0, 2), want: fullKEM.issuing(0, 0)}),
		chain("H3-SeveralWhenInheriting", getHQRTTicket,
			hqrtConnection{server: sending(3, 2), keepTicket: 2, want: firstHop.issuing(3, 0)},
			hqrtConnection{want: inherited(30, eightHours)}),
		chain("H3-MostAndLargest",
			hqrtConnection{client: largest, server: largest, keepTicket: 15, want: fullKEM.on(CurveP384MLKEM1024).issuing(16, 4)},
			hqrtConnection{client: largest, server: largest, want: firstHop.issuing(16, 0).with(earlyAccepted)}).over(tls, quic),
		// libssl sends no more tickets than one flight holds.
		chain("H3-MostAndLargest",
			hqrtConnection{client: largest, server: largest, keepTicket: 6, want: fullKEM.on(CurveP384MLKEM1024).issuing(7, 4)},
			hqrtConnection{client: largest, server: largest, want: firstHop.issuing(7, 0).with(earlyAccepted)}).over(dtls).playedBy(shimIsServer),
		chain("H3-CountDoesNotWrap",
			hqrtConnection{server: sending(258, 2), keepTicket: 257, want: fullKEM.issuing(258, 2)}, resume).playedBy(shimIsClient, goIsBoth).over(tls),
		chain("H3-ExpiredTicketStillCounts", hqrtConnection{server: expiring, want: afterExpired}, resume),
		chain("H3-FewerThanAnnounced",
			hqrtConnection{server: withBugs(HQRTBugs{AnnounceKEMTickets: new(uint8(4))}), want: fewer}, resume),
		// ML-KEM rejects implicitly, so the damage shows only in the next binder.
		chain("H3-DamagedCiphertext",
			hqrtConnection{server: withBugs(HQRTBugs{EditTicket: func(_ int, e *hqrtTicketExtension) { e.ciphertext[0] ^= 1 }}), want: fullKEM},
			hqrtConnection{want: serverAborts(alertDecryptError, "").fromCompact()}),
	}
}

func hqrtAlertScenarios() []hqrtScenario {
	var all []hqrtScenario
	full := func(name string, bugs HQRTBugs, want hqrtOutcome) {
		all = append(all, chain("H4-"+name, hqrtConnection{server: withBugs(bugs), want: want}))
	}
	compact := func(name string, bugs HQRTBugs, want hqrtOutcome) {
		all = append(all, chain("H4-Inherit-"+name, getHQRTTicket, hqrtConnection{server: withBugs(bugs), want: want.fromCompact().resuming()}))
	}
	undecodable, illegal := misbehaviour(alertDecodeError), misbehaviour(alertIllegalParameter)
	missing, unsupported := misbehaviour(alertMissingExtension), clientAborts(alertUnsupportedExtension, "")

	body := func(b ...byte) HQRTBugs { return HQRTBugs{ServerHelloBody: append([]byte{}, b...)} }
	full("ServerHello-Control", body(1, 2), fullKEM)
	full("ServerHello-Empty", body(), undecodable)
	full("ServerHello-Truncated", body(1), undecodable)
	full("ServerHello-Trailing", body(1, 2, 0), undecodable)
	full("ServerHello-ModeZero", body(0, 0), illegal)
	full("ServerHello-ModeThree", body(3, 0), illegal)
	full("ServerHello-FiveKEMTickets", body(1, 5), illegal)
	compact("ServerHello-Control", body(2, 0), firstHop)
	compact("ServerHello-OneKEMTicket", body(2, 1), illegal)

	second := func(edit func([]byte) []byte) HQRTBugs {
		return HQRTBugs{EditTicketBody: func(index int, body []byte) []byte {
			if index == 1 {
				return edit(body)
			}
			return body
		}}
	}
	every := func(edit func([]byte) []byte) HQRTBugs {
		return HQRTBugs{EditTicketBody: func(_ int, body []byte) []byte { return edit(body) }}
	}
	ciphertext := func(size int) HQRTBugs {
		return HQRTBugs{EditTicket: func(_ int, e *hqrtTicketExtension) { e.ciphertext = make([]byte, size) }}
	}
	omitted := func([]byte) []byte { return nil }
	full("Ticket-Control", ciphertext(1088), fullKEM)
	full("Ticket-Empty", every(func([]byte) []byte { return []byte{} }), undecodable)
	full("Ticket-OnlyBudget", every(func(b []byte) []byte { return b[:6] }), undecodable)
	full("Ticket-Truncated", every(shortened), undecodable)
	full("Ticket-Trailing", second(lengthened), undecodable)
	full("Ticket-NoCiphertext", ciphertext(0), illegal)
	full("Ticket-ShortCiphertext", ciphertext(1087), illegal)
	full("Ticket-LongCiphertext", ciphertext(1089), illegal)
	full("Ticket-CiphertextOfOtherKEM", ciphertext(1568), illegal)
	full("Ticket-SurplusCiphertext", HQRTBugs{AnnounceKEMTickets: new(uint8(1))}, illegal)
	full("Ticket-UnannouncedCiphertext", HQRTBugs{AnnounceKEMTickets: new(uint8(0))}, illegal)
	full("Ticket-FirstLacksExtension", every(omitted), missing)
	full("Ticket-SecondLacksExtension", second(omitted), missing)
	compact("Ticket-Ciphertext", ciphertext(1088), illegal)
	compact("Ticket-Trailing", every(lengthened), undecodable)
	compact("Ticket-LacksExtension", every(omitted), missing)
	full("InEncryptedExtensions", HQRTBugs{SendInEncryptedExtensions: true}, unsupported)

	off, classical := withPolicy(HQRTOff), withGroups(CurveX25519)
	inTickets := func(body []byte) hqrtParty {
		party := withBugs(every(func([]byte) []byte { return body }))
		party.policy = HQRTOff
		return party
	}
	brokenChoice := func(body ...byte) hqrtParty {
		return withBugs(HQRTBugs{ServerHelloBody: body, Choose: &hqrtChoice{group: CurveX25519}})
	}
	return append(all,
		chain("H4-InRetryRequest", hqrtConnection{
			client: hqrtParty{shares: []CurveID{CurveX25519}},
			server: withBugs(HQRTBugs{SendInRetryRequest: true}), want: unsupported}),
		chain("H4-Unsolicited-Off", hqrtConnection{client: off, server: withBugs(body(1, 2)), want: unsupported}),
		chain("H4-Unsolicited-NoHQRTGroup", hqrtConnection{client: classical, server: withBugs(body(1, 0)), want: unsupported}),
		chain("H4-InTLS12ServerHello", hqrtConnection{
			server: hqrtParty{tls12: true, bugs: &HQRTBugs{SendInTLS12ServerHello: true}}, want: unsupported}),
		// RFC 8446 forbids a repeat but names no alert. This one is BoringSSL's.
		chain("H4-ServerHello-Twice", hqrtConnection{
			server: withBugs(HQRTBugs{DuplicateInServerHello: true}),
			want:   clientAborts(alertIllegalParameter, "")}).playedBy(shimIsClient),
		chain("H4-Ticket-Twice", hqrtConnection{
			server: withBugs(HQRTBugs{DuplicateInTicket: true}),
			want:   clientAborts(alertIllegalParameter, "")}).playedBy(shimIsClient),

		chain("H4-IgnoredInOtherTickets",
			hqrtConnection{server: inTickets((&hqrtTicketExtension{32, eightHours, nil}).marshal()), want: fullPQ},
			hqrtConnection{server: inTickets([]byte{1}), want: fullPQ.resuming()}),

		chain("H4-Order-H4BeforeH12", hqrtConnection{server: brokenChoice(1, 0, 0), want: undecodable}),
		chain("H4-Order-H12BeforeH13", getHQRTTicket, hqrtConnection{server: brokenChoice(2, 0), want: illegal.fromCompact()}),
		chain("H4-Order-H13BeforeH8", getHQRTTicket, hqrtConnection{
			client: withPolicy(HQRTRequire), server: choosing(CurveX25519, hqrtModeNone, false),
			want: downgraded.fromCompact()}),
		chain("H4-Order-H12BeforeH8", hqrtConnection{client: withPolicy(HQRTRequirePQ), server: brokenChoice(1, 0), want: illegal}),
	)
}

// Every connection checks when the client holds dk_C. These add the clock.
func hqrtErasureScenarios() []hqrtScenario {
	late := func(o hqrtOutcome) hqrtOutcome {
		o.discarded = o.ciphertexts
		return o
	}
	return []hqrtScenario{
		chain("H5-JustInTime", hqrtConnection{idle: 9, want: fullKEM.keeping(32, eightHours-9)}),
		chain("H5-TooLate", hqrtConnection{idle: 10, want: late(fullKEM)}),
		chain("H5-TicketWithoutCiphertextIsNeverLate",
			hqrtConnection{idle: 60, server: hqrtParty{tickets: new(3), kemTickets: new(2)}, want: late(fullKEM.issuing(3, 2).keeping(32, eightHours-60))},
			hqrtConnection{want: inherited(31, eightHours-60)}),
		chain("H5-LateTicketIsStillChecked", hqrtConnection{
			idle:   10,
			server: withBugs(HQRTBugs{EditTicket: func(_ int, e *hqrtTicketExtension) { e.ciphertext = shortened(e.ciphertext) }}),
			want:   misbehaviour(alertIllegalParameter),
		}),
	}
}

func hqrtKeyScheduleScenarios() []hqrtScenario {
	var all []hqrtScenario
	for _, group := range hybridNames {
		for _, suite := range []struct {
			name string
			id   uint16
		}{{"SHA256", TLS_AES_128_GCM_SHA256}, {"SHA384", TLS_AES_256_GCM_SHA384}} {
			party := withGroups(group.id)
			connection := func(wait int, want hqrtOutcome) hqrtConnection {
				return hqrtConnection{client: party, server: party, suite: suite.id, wait: wait, want: want}
			}
			all = append(all, chain("H6-"+group.name+"-"+suite.name,
				connection(0, fullKEM.on(group.id)),
				connection(0, firstHop.with(earlyAccepted)),
				connection(eightHours, rekeyed.on(group.id).with(earlyAccepted)),
				connection(0, firstHop.with(earlyAccepted))))
		}
	}

	// Only TLS answers a record under the wrong keys with an alert.
	wrongKeys := clientAborts(alertBadRecordMAC, "")
	wrongPSK := serverAborts(alertDecryptError, "").fromCompact()
	for _, side := range []string{"ByClient", "ByServer"} {
		buggy := func(bugs HQRTBugs, want hqrtOutcome) hqrtConnection {
			if side == "ByClient" {
				return hqrtConnection{client: withBugs(bugs), want: want}
			}
			return hqrtConnection{server: withBugs(bugs), want: want}
		}
		all = append(all,
			chain("H6-SwappedSecrets-"+side, buggy(HQRTBugs{SwapSharedSecrets: true}, wrongKeys)).over(tls),
			chain("H6-NoHIKM-"+side, buggy(HQRTBugs{SkipHIKM: true}, wrongKeys)).over(tls),
			chain("H6-NoRandom-"+side, buggy(HQRTBugs{HIKMWithoutRandom: true}, wrongKeys)).over(tls),
			chain("H6-HIKMWhenInheriting-"+side, getHQRTTicket,
				buggy(HQRTBugs{HIKMWhenInheriting: true}, wrongKeys.fromCompact())).over(tls),
			chain("H6-NoTicketSecret-"+side, buggy(HQRTBugs{OmitTicketSecret: true}, fullKEM), hqrtConnection{want: wrongPSK}),
			chain("H6-NoHRMS-"+side, buggy(HQRTBugs{SkipHRMS: true}, fullKEM), hqrtConnection{want: wrongPSK}),
			chain("H6-NoHRMSWhenInheriting-"+side, getHQRTTicket,
				buggy(HQRTBugs{SkipHRMS: true}, firstHop), hqrtConnection{want: wrongPSK}),
		)
	}

	// libssl's client completes a handshake on the outer hello and then aborts
	// under its keys. Upstream's Go client carries on.
	retrying := hqrtParty{shares: []CurveID{CurveX25519}}
	echRequired := clientAborts(alertECHRequired, "")
	return append(all,
		chain("H6-EmptyNonce", hqrtConnection{server: withBugs(HQRTBugs{TicketNonce: []byte{}}), want: fullKEM}, hqrtConnection{want: firstHop}),
		chain("H6-LongestNonce",
			hqrtConnection{server: withBugs(HQRTBugs{TicketNonce: slices.Repeat([]byte{7}, 255)}), want: fullKEM}, hqrtConnection{want: firstHop}),
		chain("H6-ECH-InnerRandom", hqrtConnection{ech: echAccepted, want: fullKEM}, hqrtConnection{want: firstHop}),
		chain("H6-ECH-InnerRandom-Retry", hqrtConnection{ech: echAccepted, client: retrying, want: fullKEM.afterRetry()}),
		chain("H6-ECH-OuterRandom", hqrtConnection{ech: echRejected, want: fullKEM}).playedBy(shimIsServer, goIsBoth),
		chain("H6-ECH-OuterRandom", hqrtConnection{ech: echRejected, want: echRequired}).playedBy(shimIsClient),
		chain("H6-ECH-OuterRandom-Retry", hqrtConnection{ech: echRejected, client: retrying, want: echRequired}).playedBy(shimIsClient),
	)
}
