// Copyright 2026 The quic-hqrt Authors
// SPDX-License-Identifier: Apache-2.0

package runner

import (
	"crypto"
	"crypto/hkdf"
	"crypto/mlkem"
	"slices"
)

func hqrtExtract(hash crypto.Hash, salt, ikm []byte) []byte {
	secret, err := hkdf.Extract(hash.New, ikm, salt)
	if err != nil {
		panic(err)
	}
	return secret
}

// hqrtHIKM is equation 9 of H6.
func hqrtHIKM(hash crypto.Hash, clientRandom, classical, kem []byte) []byte {
	return hqrtExtract(hash, slices.Concat([]byte("HQRT-v1"), clientRandom), slices.Concat(classical, kem))
}

// hqrtHRMS is equation 5 of H6.
func hqrtHRMS(hash crypto.Hash, nonce, rms, ticketSecret []byte) []byte {
	return hqrtExtract(hash, slices.Concat(nonce, []byte("HRMS")), slices.Concat(rms, ticketSecret))
}

// hqrtHandshakeInput turns the group's shared secret into the input from which
// the handshake secret is extracted.
func (c *Conn) hqrtHandshakeInput(hash crypto.Hash, clientRandom, shared []byte) []byte {
	bugs, config := &c.config.Bugs.HQRT, c.config.HQRT
	group, isHybrid := hqrtGroups[c.hqrt.group]
	if c.hqrt.mode == hqrtModeInherit {
		config.trace("ss_c", shared)
		if bugs.HIKMWhenInheriting {
			return hqrtHIKM(hash, clientRandom, shared, nil)
		}
	}
	if c.hqrt.mode != hqrtModeKEM || !isHybrid || bugs.SkipHIKM {
		return shared
	}

	classical, kem := group.halves(shared, mlkem.SharedKeySize)
	if bugs.SwapSharedSecrets {
		classical, kem = kem, classical
	}
	if bugs.HIKMWithoutRandom {
		clientRandom = nil
	}
	hikm := hqrtHIKM(hash, clientRandom, classical, kem)
	config.trace("ss_c", classical)
	config.trace("ss_q", kem)
	config.trace("hikm", hikm)
	return hikm
}

// hqrtTicketPSK is the PSK of a ticket of an HQRT connection.
func (c *Conn) hqrtTicketPSK(suite *cipherSuite, nonce, ticketSecret []byte) []byte {
	bugs, config := &c.config.Bugs.HQRT, c.config.HQRT
	if bugs.OmitTicketSecret {
		ticketSecret = nil
	}
	hrms := hqrtHRMS(suite.hash(), nonce, c.resumptionSecret, ticketSecret)
	if bugs.SkipHRMS {
		hrms = c.resumptionSecret
	}
	// Equation 11 is RFC 8446's, with the HRMS for the RMS.
	psk := deriveSessionPSK(suite, c.vers, hrms, nonce)
	config.trace("ss_t", ticketSecret)
	config.trace("hrms", hrms)
	config.trace("psk", psk)
	return psk
}
