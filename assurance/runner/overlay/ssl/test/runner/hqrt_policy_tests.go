// Copyright 2026 The quic-hqrt Authors
// SPDX-License-Identifier: Apache-2.0

package runner

func hqrtOriginScenarios() []hqrtScenario {
	off, classical := withPolicy(HQRTOff), withGroups(CurveX25519)
	both := []CurveID{CurveP256MLKEM768, CurveX25519MLKEM768}
	stillClassical := fullClassical.on(CurveX25519MLKEM768).resuming()
	return []hqrtScenario{
		chain("H7-PQStaysPQ", getPQTicket, hqrtConnection{client: off, want: fullPQ.resuming().with(earlyAccepted)}),
		chain("H7-PQBecomesHQRT", getPQTicket, hqrtConnection{want: rekeyed.with(earlyAccepted)}, hqrtConnection{want: firstHop}),
		chain("H7-ClassicalStaysClassical", getClassicalTicket, hqrtConnection{server: classical, want: fullClassical.resuming()}),
		chain("H7-PQResumedOnClassicalGroup-ByClient", getPQTicket, hqrtConnection{
			client: hqrtParty{groups: classical.groups, bugs: &HQRTBugs{OfferAnyTicket: true, KeepGroupsAndShares: true}},
			want:   fullClassical.resuming(),
		}),
		// A server without HQRT resumes what ours would disregard.
		chain("H7-ClassicalResumedOnPQGroup", getClassicalTicket,
			hqrtConnection{server: hqrtParty{foreign: true}, want: stillClassical.issuing(2, 0)},
			hqrtConnection{server: hqrtParty{foreign: true}, want: stillClassical.issuing(2, 0).with(earlyWithheld)}),
		chain("H7-RootGroupSurvivesInheriting",
			hqrtConnection{client: withGroups(both...), server: withGroups(CurveP256MLKEM768), want: fullKEM.on(CurveP256MLKEM768)},
			hqrtConnection{client: withGroups(both...), server: withGroups(both...), want: firstHop},
			hqrtConnection{client: withGroups(both...), server: withGroups(CurveX25519MLKEM768), want: fullKEM.fromCompact().afterRetry()}),
		chain("H7-RootGroupFollowsRekey",
			hqrtConnection{client: withGroups(both...), server: withGroups(CurveP256MLKEM768), want: fullKEM.on(CurveP256MLKEM768)},
			hqrtConnection{
				client: hqrtParty{groups: both[1:], bugs: &HQRTBugs{OfferAnyTicket: true, KeepGroupsAndShares: true}},
				server: withGroups(both...), want: rekeyed,
			},
			hqrtConnection{want: firstHop}),
	}
}

func hqrtPolicyScenarios() []hqrtScenario {
	var all []hqrtScenario
	peers := []struct {
		name     string
		party    hqrtParty
		accepted hqrtOutcome
	}{
		{"HQRT", hqrtParty{}, fullKEM},
		{"PQ", hqrtParty{foreign: true}, fullPQ},
		{"Classical", hqrtParty{foreign: true, groups: []CurveID{CurveX25519}}, fullClassical},
		{"TLS12", hqrtParty{foreign: true, tls12: true}, fullTLS12},
	}
	origins := []struct {
		name       string
		connection hqrtConnection
	}{{"Classical", getClassicalTicket}, {"PQ", getPQTicket}, {"HQRT", getHQRTTicket}}

	// This is H8's table. A zero alert accepts the peer.
	for _, row := range []struct {
		name          string
		party         hqrtParty
		pq, classical alert
		resumes       [3]bool
	}{
		{"Off", withPolicy(HQRTOff), 0, 0, [3]bool{true, true, false}},
		{"Prefer", withPolicy(HQRTPrefer), 0, 0, [3]bool{true, true, true}},
		{"RequirePQ", withPolicy(HQRTRequirePQ), 0, alertInsufficientSecurity, [3]bool{false, true, true}},
		{"Require", withPolicy(HQRTRequire), alertMissingExtension, alertMissingExtension, [3]bool{false, false, true}},
	} {
		full, resumedPQ := fullKEM, rekeyed
		if row.party.policy == HQRTOff {
			full, resumedPQ = fullPQ, fullPQ.resuming()
		}

		for i, peer := range peers {
			asClient, asServer := peer.accepted, peer.accepted
			if i == 0 {
				asClient, asServer = full, full
			}
			if refusal := []alert{0, row.pq, row.classical, row.classical}[i]; refusal != 0 {
				failure := map[alert]string{
					alertInsufficientSecurity: "peer-is-classical",
					alertMissingExtension:     "peer-lacks-hqrt",
				}[refusal]
				asClient, asServer = clientAborts(refusal, failure), serverAborts(refusal, failure)
			}
			name := "H8-" + row.name + "-Meets" + peer.name
			all = append(all,
				chain(name+"Server", hqrtConnection{client: row.party, server: peer.party, want: asClient}).playedBy(shimIsClient, goIsBoth),
				chain(name+"Client", hqrtConnection{client: peer.party, server: row.party, want: asServer}).playedBy(shimIsServer, goIsBoth))
		}

		// The policy comes into force after the ticket was issued.
		for i, origin := range origins {
			asClient, asServer := full, full
			var client hqrtParty
			switch {
			case !row.resumes[i]:
				asClient = full.withoutTicket()
			case hqrtOrigin(i) == hqrtOriginPQ:
				asClient, asServer = resumedPQ, resumedPQ
			case hqrtOrigin(i) == hqrtOriginHQRT:
				asClient, asServer = firstHop, firstHop
			default:
				// H11 resumes a classical ticket on a classical group only.
				client, asServer = withGroups(CurveX25519), fullClassical.resuming()
			}
			if !row.resumes[i] && hqrtOrigin(i) == hqrtOriginHQRT {
				asServer = full.fromCompact().afterRetry()
			}
			name := "H8-" + row.name + "-" + origin.name + "Ticket"
			all = append(all,
				chain(name+"AtClient", origin.connection, hqrtConnection{client: row.party, want: asClient}).playedBy(shimIsClient, goIsBoth),
				chain(name+"AtServer", origin.connection, hqrtConnection{client: client, server: row.party, want: asServer}).playedBy(shimIsServer, goIsBoth))
		}
	}

	const hybrid, pure = CurveX25519MLKEM768, CurveMLKEM1024
	ranking := func(name string, groups []CurveID, share CurveID, policy HQRTPolicy, want hqrtOutcome) hqrtScenario {
		return chain("H8-Ranking-"+name, hqrtConnection{
			client: hqrtParty{groups: groups, shares: []CurveID{share}, policy: policy},
			server: withGroups(groups...),
			want:   want,
		})
	}
	return append(all,
		ranking("HQRTOverPQ", []CurveID{pure, hybrid}, pure, HQRTPrefer, fullKEM.afterRetry()),
		ranking("HQRTOverClassical", []CurveID{CurveX25519, hybrid}, CurveX25519, HQRTPrefer, fullKEM.afterRetry()),
		ranking("PQOverClassical", []CurveID{CurveX25519, pure}, CurveX25519, HQRTPrefer, fullPQ.on(pure).afterRetry()),
		ranking("HQRTIsOnlyPQWithoutExtension", []CurveID{hybrid, pure}, pure, HQRTOff, fullPQ.on(pure)),
		ranking("ShareAmongHQRT", []CurveID{hybrid, CurveP256MLKEM768}, CurveP256MLKEM768, HQRTPrefer, fullKEM.on(CurveP256MLKEM768)),
		ranking("ShareAmongClassical", []CurveID{CurveX25519, CurveP256}, CurveP256, HQRTPrefer, fullClassical.on(CurveP256)),

		chain("H8-RequirePQ-PQTicketOnClassicalGroup-AtServer", getPQTicket, hqrtConnection{
			client: hqrtParty{groups: []CurveID{CurveX25519}, bugs: &HQRTBugs{OfferAnyTicket: true, KeepGroupsAndShares: true}},
			server: withPolicy(HQRTRequirePQ),
			want:   serverAborts(alertInsufficientSecurity, "peer-is-classical"),
		}),
		chain("H8-RequirePQ-PQTicketOnClassicalGroup-AtClient", getPQTicket, hqrtConnection{
			client: withPolicy(HQRTRequirePQ),
			server: choosing(CurveX25519, hqrtModeNone, true),
			want:   clientAborts(alertInsufficientSecurity, "peer-is-classical"),
		}),
		chain("H8-RequirePQ-TLS12Session-AtServer",
			hqrtConnection{client: hqrtParty{tls12: true}, want: fullTLS12},
			hqrtConnection{
				client: hqrtParty{tls12: true}, server: withPolicy(HQRTRequirePQ),
				want: serverAborts(alertInsufficientSecurity, "peer-is-classical"),
			}).playedBy(shimIsServer, goIsBoth),
		chain("H8-RequirePQ-TLS12Session-AtClient",
			hqrtConnection{server: hqrtParty{tls12: true}, want: fullTLS12},
			hqrtConnection{client: withPolicy(HQRTRequirePQ), want: fullKEM.withoutTicket()}),
	)
}

func hqrtEarlyDataScenarios() []hqrtScenario {
	strict := withGroups(CurveX25519)
	lax := hqrtParty{groups: strict.groups, classicalEarlyData: true}
	resumed := fullClassical.resuming()
	// The ticket of this connection says that it allows early data.
	laxTicket := hqrtConnection{server: lax, want: fullClassical}
	return []hqrtScenario{
		chain("H9-BothAllowIt", laxTicket, hqrtConnection{client: lax, server: lax, want: resumed.with(earlyAccepted)}),
		chain("H9-ClientWithholdsIt", laxTicket, hqrtConnection{server: lax, want: resumed.with(earlyWithheld)}),
		chain("H9-ServerRefusesIt", laxTicket, hqrtConnection{client: lax, server: strict, want: resumed.refusing("classical-ticket")}),
		chain("H9-ServerOffRefusesIt", laxTicket, hqrtConnection{
			client: lax, server: hqrtParty{groups: strict.groups, policy: HQRTOff}, want: resumed.refusing("classical-ticket")}),
		chain("H9-ClientOffWithholdsIt", laxTicket,
			hqrtConnection{client: withPolicy(HQRTOff), server: lax, want: resumed.with(earlyWithheld)}),
		// Go's client ignores what the ticket allows.
		chain("H9-SentThoughTicketForbidsIt", getClassicalTicket,
			hqrtConnection{client: lax, server: strict, want: resumed.with(earlyRefused)}).playedBy(shimIsServer, goIsBoth),
	}
}

// H16 is the shim's alone: Go's server has no store.
func hqrtReplayScenarios() []hqrtScenario {
	repeatable := hqrtParty{bugs: &HQRTBugs{OfferAnyTicket: true}, edit: func(c *Config) { c.Rand = new(deterministicRand) }}
	again, noStore := withBugs(HQRTBugs{OfferAnyTicket: true}), hqrtParty{noStore: true}
	stateless := hqrtConnection{server: noStore, want: fullKEM.budget(0, eightHours)}
	claiming := func(age int) hqrtParty {
		return hqrtParty{edit: func(c *Config) { c.Bugs.SendTicketAge = seconds(age) }}
	}
	later := inherited(31, eightHours-100)
	all := []hqrtScenario{
		chain("H16-Replay", getHQRTTicket,
			hqrtConnection{client: repeatable, keepSpentTicket: true, want: firstHop.with(earlyAccepted)},
			hqrtConnection{client: repeatable, want: refusedCompact.refusing("replay")}),
		chain("H16-Replay-PQTicket", getPQTicket,
			hqrtConnection{client: repeatable, keepSpentTicket: true, want: rekeyed.with(earlyAccepted)},
			hqrtConnection{client: repeatable, want: fullKEM.refusing("replay")}),
		chain("H16-SpentWithoutEarlyData", getHQRTTicket,
			hqrtConnection{client: again, keepSpentTicket: true, want: firstHop},
			hqrtConnection{client: again, want: refusedCompact.refusing("replay")}),
		chain("H16-SpentByRetry", getHQRTTicket,
			hqrtConnection{client: again, server: hqrtParty{hops: new(0)}, keepSpentTicket: true,
				want: rekeyed.budget(0, eightHours).fromCompact().afterRetry().with(earlyRefused)},
			hqrtConnection{client: again, want: refusedCompact.refusing("replay")}),
		chain("H16-StoreIsGone", getHQRTTicket,
			hqrtConnection{server: noStore, want: refusedCompact.budget(0, eightHours).refusing("other-store")}),
		// Go's client ignores what the ticket allows.
		chain("H16-Stateless-NoEarlyData", stateless, hqrtConnection{want: rekeyed.with(earlyRefused)}),
		chain("H16-Stateless-NoHops", stateless, hqrtConnection{client: alwaysCompact, want: rekeyed.afterRetry()}),
		chain("H16-Stateless-ResumesTwice", stateless,
			hqrtConnection{client: again, keepSpentTicket: true, want: rekeyed},
			hqrtConnection{client: again, want: rekeyed}),
		chain("H16-TenSecondsLate", getHQRTTicket, hqrtConnection{wait: 100, client: claiming(90), want: later.with(earlyAccepted)}),
		chain("H16-ElevenSecondsLate", getHQRTTicket, hqrtConnection{wait: 100, client: claiming(89), want: later.refusing("stale")}),
		chain("H16-TenSecondsEarly", getHQRTTicket, hqrtConnection{wait: 100, client: claiming(110), want: later.with(earlyAccepted)}),
		chain("H16-ElevenSecondsEarly", getHQRTTicket, hqrtConnection{wait: 100, client: claiming(111), want: later.refusing("stale")}),
	}
	for i := range all {
		all[i] = all[i].playedBy(shimIsServer)
	}
	return all
}
