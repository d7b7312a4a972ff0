// Copyright 2026 The quic-hqrt Authors
// SPDX-License-Identifier: Apache-2.0

package runner

import "fmt"

// shimFlags collects the flags for one connection of the shim.
type shimFlags struct {
	prefix string
	list   []string
}

func (f *shimFlags) add(name string, values ...any) {
	f.list = append(f.list, f.prefix+name)
	for _, value := range values {
		f.list = append(f.list, fmt.Sprint(value))
	}
}

func (f *shimFlags) addIf(condition bool, name string, values ...any) {
	if condition {
		f.add(name, values...)
	}
}

func (f *shimFlags) fact(name string, value any) {
	if holds, ok := value.(bool); ok {
		value = map[bool]int{true: 1}[holds]
	}
	f.add("-expect-hqrt", fmt.Sprint(name, ",", value))
}

func (f *shimFlags) configure(s hqrtScenario, i int, protocol protocol, isClient bool) {
	connection := s.connections[i]
	party := connection.party(isClient)
	idle := &connection.serverIdle
	if isClient {
		idle = &connection.idle
	}
	for _, setting := range []struct {
		name  string
		value *int
		isOn  bool
	}{
		{name: "hops", value: party.hops},
		{name: "lifetime", value: party.lifetime},
		{name: "tickets", value: party.tickets},
		{name: "kem-tickets", value: party.kemTickets},
		{name: "idle", value: idle},
		{name: "cookie-delay", value: &connection.cookieDelay},
		{name: "keep-ticket", value: &connection.keepTicket},
		{name: "keep-spent-ticket", isOn: connection.keepSpentTicket},
		{name: "classical-early-data", isOn: party.classicalEarlyData},
		{name: "refuse-classical", isOn: party.refuseClassical},
		{name: "new-ticket-key", isOn: party.newTicketKey},
		{name: "no-store", isOn: party.noStore},
		{name: "cookie", isOn: connection.cookie && !isClient},
	} {
		if setting.value != nil {
			f.add("-hqrt", fmt.Sprint(setting.name, ",", *setting.value))
		}
		f.addIf(setting.isOn, "-hqrt", setting.name+",1")
	}
	f.add("-hqrt", "policy,"+party.policy.String())
	for _, group := range party.groupList() {
		f.add("-curves", group)
	}
	for _, group := range party.shares {
		f.add("-key-shares", group)
	}
	f.addIf(party.tls12, "-no-tls13")
	// An asynchronous shim does not get to send its alert.
	f.addIf(connection.grease && connection.want.abort == nil, "-async")
	f.addIf(protocol == quic, "-quic-early-data-context", "context")
	if i+1 < len(s.connections) {
		delay := s.connections[i+1].wait
		if !isClient {
			delay += connection.idle
		}
		f.add("-resumption-delay", delay)
	}

	ech := hqrtECHConfig()
	if isClient {
		f.add("-host-name", hqrtHostName)
		f.addIf(connection.want.early != earlyUnwanted, "-enable-early-data")
		f.addIf(connection.want.early.isSent(), "-on-resume-shim-writes-first")
		f.addIf(connection.grease, "-enable-grease")
		f.addIf(connection.grease, "-enable-ech-grease")
		f.addIf(connection.ech != echUnused, "-ech-config-list", base64FlagValue(CreateECHConfigList(ech.ECHConfig.Raw)))
		return
	}
	f.add("-enable-early-data")
	f.addIf(connection.cookie, "-min-version", VersionDTLS13)
	if connection.ech == echAccepted {
		f.add("-ech-server-config", base64FlagValue(ech.ECHConfig.Raw))
		f.add("-ech-server-key", base64FlagValue(ech.Key))
		f.add("-ech-is-retry-config", 1)
	}
}

func (f *shimFlags) expect(s hqrtScenario, i int, protocol protocol, isClient bool) {
	connection := s.connections[i]
	want := connection.want
	held, issued := s.labels(i)

	// These only satisfy upstream's checks. hqrt_shim.cc takes the tickets, so
	// upstream's code sees none.
	f.addIf(isClient, "-expect-no-session")
	f.addIf(!want.resumed, "-expect-session-miss")
	f.addIf(connection.ech == echAccepted, "-expect-ech-accept")
	f.addIf(isClient && want.early == earlyRefused && (want.abort == nil || want.retry),
		"-on-resume-expect-reject-early-data")

	if abort := want.abort; abort != nil {
		if abort.byClient == isClient {
			f.fact("alert", int(abort.alert))
			f.addIf(abort.failure != "", "-expect-hqrt", "failure,"+abort.failure)
		}
		return
	}
	f.fact("alert", "none")
	f.fact("failure", "none")
	f.fact("mode", want.mode)
	f.fact("early-data-accepted", want.early == earlyAccepted)
	if want.resumed {
		f.fact("resumed", held.origin)
	} else {
		f.fact("resumed", "none")
	}
	if want.mode == hqrtModeInherit {
		f.fact("kem-operations", 0)
	}
	if !isClient {
		f.addIf(want.refusal != "", "-expect-hqrt", "refusal,"+want.refusal)
		return
	}

	if !want.early.isSent() {
		f.fact("kem-key-after-handshake", want.ciphertexts > 0 || want.awaitsTicket)
	}
	// The shim looks when close_notify comes, and QUIC has none.
	if protocol != quic {
		f.fact("kem-key-after-tickets", want.awaitsTicket)
	}
	f.fact("kem-key-after-close", false)
	if want.group == 0 {
		return
	}
	f.fact("tickets", want.tickets-want.discarded)
	for n := range want.tickets - want.discarded {
		ticket := fmt.Sprintf("ticket-%d-", n)
		f.fact(ticket+"origin", issued.origin)
		if issued.origin != hqrtOriginClassical {
			f.fact(ticket+"root-group", issued.rootGroup)
		}
		if issued.origin == hqrtOriginHQRT {
			f.fact(ticket+"hops", want.kept.hops)
			f.fact(ticket+"lifetime", want.kept.lifetime)
		}
	}
}
