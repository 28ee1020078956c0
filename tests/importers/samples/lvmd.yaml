socket-name: /run/topolvm/lvmd.sock
device-classes:
  - {name: ssd, volume-group: vg-ssd, default: true}
  - {name: Wide_1, volume-group: vg-wide, spare-gb: 0, stripe: 4, stripe-size: "128"}
  - name: mirrored
    volume-group: vg-mirror
    spare-gb: 2
    lvcreate-options: [--type=raid1, -m2, --nosync]
  - name: thin
    volume-group: vg-ssd
    type: thin
    thin-pool: {name: pool0, overprovision-ratio: 2.5}
lvcreate-option-classes:
  - {name: safe, options: [--type, raid1]}
