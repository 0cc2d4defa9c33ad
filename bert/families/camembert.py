"""CamemBERT: RoBERTa under another name."""

import dataclasses

from bert.families.roberta import XLM_ROBERTA

CAMEMBERT = dataclasses.replace(
    XLM_ROBERTA, model_type="camembert", class_name="Camembert", masked_lm_activation="gelu_erf"
)
