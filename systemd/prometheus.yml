# Scrapes perfmond-serve.service. List each machine under targets.
scrape_configs:
  - job_name: perfmond
    scrape_interval: 15s
    authorization:
      credentials_file: /etc/prometheus/perfmond.token
    static_configs:
      - targets: ["127.0.0.1:9797"]
