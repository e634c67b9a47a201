format_version: 1
input: /data/scans/scans.csv
parts:
  - table: scans.csv
    image: "{path}"
    label: "{label}"
    group: "{patient}"
size: 4x4
fit: crop
duplicates: drop
