// Copyright 2026 The quic-hqrt Authors
// SPDX-License-Identifier: Apache-2.0

package runner

import (
	"crypto/ecdh"
	"crypto/mlkem"
	"crypto/mlkem/mlkemtest"
	"io"
	"slices"
)

const (
	CurveP256MLKEM768  CurveID = 0x11eb
	CurveP384MLKEM1024 CurveID = 0x11ed
)

// hqrtGroup is a row of H1's table.
type hqrtGroup struct {
	curve    ecdh.Curve
	is1024   bool
	kemFirst bool
}

var hqrtGroups = map[CurveID]hqrtGroup{
	CurveX25519MLKEM768: {curve: ecdh.X25519(), kemFirst: true},
	CurveP256MLKEM768:   {curve: ecdh.P256()},
	CurveP384MLKEM1024:  {curve: ecdh.P384(), is1024: true},
}

func isHQRTGroup(id CurveID) bool {
	_, ok := hqrtGroups[id]
	return ok
}

func hqrtIsPQ(id CurveID) bool {
	return isHQRTGroup(id) || 0x0200 <= id && id <= 0x0202
}

// halves splits a share or secret whose ML-KEM part has kemSize bytes.
func (g hqrtGroup) halves(both []byte, kemSize int) (classical, kem []byte) {
	if g.kemFirst {
		return both[kemSize:], both[:kemSize]
	}
	return both[:len(both)-kemSize], both[len(both)-kemSize:]
}

func (g hqrtGroup) newMLKEM() *hqrtMLKEM {
	return &hqrtMLKEM{is1024: g.is1024}
}

// hqrtKEMForCurveID returns X25519 or an HQRT group. Unlike upstream's, these
// draw on Config.Rand, so that a handshake can be repeated byte for byte.
func hqrtKEMForCurveID(id CurveID, config *Config) (kemImplementation, bool) {
	group, isHybrid := hqrtGroups[id]
	switch {
	case config.HQRT == nil && (id == CurveX25519 || id == CurveX25519MLKEM768):
		return nil, false
	case id == CurveX25519:
		return editShare(&hqrtECDH{ecdhKEM{curve: ecdh.X25519()}}, config.Bugs.HQRT.EditECDHShare), true
	case !isHybrid:
		return nil, false
	}
	hybrid := &hqrtHybrid{mlkem: group.newMLKEM()}
	hybrid.kem1 = editShare(&hqrtECDH{ecdhKEM{curve: group.curve}}, config.Bugs.HQRT.EditECDHShare)
	hybrid.kem2 = editShare(hybrid.mlkem, config.Bugs.HQRT.EditKEMShare)
	if group.kemFirst {
		hybrid.kem1, hybrid.kem2 = hybrid.kem2, hybrid.kem1
	}
	return hybrid, true
}

func editShare(kem kemImplementation, edit func([]byte) []byte) kemImplementation {
	if edit == nil {
		return kem
	}
	return &transformKEM{kem: kem, transform: edit}
}

// hqrtHybrid lets a client keep the ML-KEM half of its key (H5).
type hqrtHybrid struct {
	concatKEM
	mlkem *hqrtMLKEM
}

func hqrtRandom(config *Config, name string, size int) ([]byte, error) {
	random := make([]byte, size)
	_, err := io.ReadFull(config.rand(), random)
	config.HQRT.trace(name, slices.Clone(random))
	return random, err
}

type hqrtECDH struct{ ecdhKEM }

func (e *hqrtECDH) generate(config *Config) ([]byte, error) {
	size := 32
	if e.curve == ecdh.P384() {
		size = 48
	}
	for {
		scalar, err := hqrtRandom(config, "ecdh_private_key", size)
		if err != nil {
			return nil, err
		}
		// This fails only for a scalar that is out of range.
		if e.privateKey, err = e.curve.NewPrivateKey(scalar); err == nil {
			return e.privateKey.PublicKey().Bytes(), nil
		}
	}
}

func (e *hqrtECDH) encap(config *Config, peerKey []byte) (share, secret []byte, err error) {
	if share, err = e.generate(config); err != nil {
		return nil, nil, err
	}
	secret, err = e.decap(config, peerKey)
	return share, secret, err
}

// hqrtMLKEM is ML-KEM-768 or ML-KEM-1024. crypto/mlkem makes FIPS 203's checks.
type hqrtMLKEM struct {
	is1024      bool
	decapsulate func(ciphertext []byte) ([]byte, error)
}

func (m *hqrtMLKEM) encapsulationKeySize() int {
	if m.is1024 {
		return mlkem.EncapsulationKeySize1024
	}
	return mlkem.EncapsulationKeySize768
}

func (m *hqrtMLKEM) ciphertextSize() int {
	if m.is1024 {
		return mlkem.CiphertextSize1024
	}
	return mlkem.CiphertextSize768
}

func (m *hqrtMLKEM) generate(config *Config) ([]byte, error) {
	seed, err := hqrtRandom(config, "mlkem_seed", mlkem.SeedSize)
	if err != nil {
		return nil, err
	}
	if m.is1024 {
		key, err := mlkem.NewDecapsulationKey1024(seed)
		if err != nil {
			return nil, err
		}
		m.decapsulate = key.Decapsulate
		return key.EncapsulationKey().Bytes(), nil
	}
	key, err := mlkem.NewDecapsulationKey768(seed)
	if err != nil {
		return nil, err
	}
	m.decapsulate = key.Decapsulate
	return key.EncapsulationKey().Bytes(), nil
}

func (m *hqrtMLKEM) encap(config *Config, peerKey []byte) (ciphertext, secret []byte, err error) {
	message, err := hqrtRandom(config, "mlkem_message", 32)
	if err != nil {
		return nil, nil, err
	}
	if m.is1024 {
		key, err := mlkem.NewEncapsulationKey1024(peerKey)
		if err != nil {
			return nil, nil, err
		}
		secret, ciphertext, err = mlkemtest.Encapsulate1024(key, message)
		return ciphertext, secret, err
	}
	key, err := mlkem.NewEncapsulationKey768(peerKey)
	if err != nil {
		return nil, nil, err
	}
	secret, ciphertext, err = mlkemtest.Encapsulate768(key, message)
	return ciphertext, secret, err
}

func (m *hqrtMLKEM) decap(_ *Config, ciphertext []byte) ([]byte, error) {
	return m.decapsulate(ciphertext)
}

// hqrtRefuseShare sends the alert of H1. It leaves other connections alone.
func (c *Conn) hqrtRefuseShare() {
	if c.config.HQRT != nil {
		c.sendAlert(alertIllegalParameter)
	}
}
