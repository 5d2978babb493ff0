# SLIDES=/data/slides RESULTS=/data/results docker compose -f docker/compose.yaml run --rm pathseg
services:
  pathseg:
    build: ..
    image: pathseg
    user: "${JOB_USER:-10001:10001}" # anyone who may read the slides and write the results
    read_only: true
    network_mode: none
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    cpus: 2
    mem_limit: 3g
    command: [segment, /in, --export, ome-tiff]
    environment:
      PATHSEG_WATCH: "false"
    volumes:
      - "${SLIDES:?name the folder of slides}:/in:ro"
      - "${RESULTS:?name the folder for results}:/out"
