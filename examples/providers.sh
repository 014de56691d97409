# The adsorption campaign, with each provider as an A2A server of its own. Run it with bash, in a checkout.
# The vendor's failure is scripted. Kill the cluster's server during its task, and the workstation takes that over too.
for provider in cluster:8701 vendor:8702 workstation:8703; do
  name=${provider%:*} port=${provider#*:}
  labwarden serve labwarden.campaigns.adsorption.providers:$name --port $port --store $name &
  until [ -s $name/a2a.token ]; do sleep 0.2; done
  labwarden cards add http://127.0.0.1:$port --key $name/public.pem
  labwarden secret set $name < $name/a2a.token
done
labwarden run labwarden.campaigns.adsorption.distributed:adsorb_remotely --input '{"site": "ontop"}' \
  --contract src/labwarden/campaigns/adsorption/distributed.yaml
kill $(jobs -p)
