# yaml-language-server: $schema=schemas/config.json
listen: 127.0.0.1:8750

timeouts:
  media_link: 60   # seconds: short, so that you can see a link run out

upstreams:
  illustrator:
    command: python
    args: [illustrator.py, sites/demo]

sites:
  demo:   # the first start gives the site of this id an account, `admin`
    name: Story studio
    root: sites/demo
    backends: [documents, files]
    upstreams: [illustrator]
